#include "kernels/epilogue.hpp"

#include <cmath>

#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tile/functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

struct Area {
  float* y;
  const float* bias;
  const float* residual;
  int64_t rows, columns, width;
};

template <Scalar kFunction>
HWY_INLINE void finishWith(Area area, Floats low, Floats high) {
  using tile::HWY_NAMESPACE::apply;
  using Function = tile::HWY_NAMESPACE::Is<kFunction>;
  for (int64_t row = 0; row < area.rows; ++row, area.y += area.width) {
    const float* residual = area.residual != nullptr ? area.residual + row * area.width : nullptr;
    forEachVector(0, area.columns, [=](auto part) {
      Floats y = part.load(area.y);
      if (area.bias != nullptr) y += part.load(area.bias);
      if (residual != nullptr) y += part.load(residual);
      if constexpr (kFunction == Scalar::clamp) {
        y = apply(Function(), y, low, high);
      } else if constexpr (kFunction != Scalar::add) {
        y = apply(Function(), y);
      }
      part.store(y, area.y);
    });
  }
}

void finishArea(const Epilogue& epilogue, const Call& call, float* corner, int64_t rows,
                int64_t columns, int64_t width) {
  const int64_t offset = corner - call.out(0);
  const Area area{corner,
                  epilogue.bias < 0 ? nullptr : call.in(epilogue.bias) + offset % width,
                  epilogue.residual < 0 ? nullptr : call.in(epilogue.residual) + offset,
                  rows,
                  columns,
                  width};
  const Floats low = splat(epilogue.low), high = splat(epilogue.high);
  switch (epilogue.function.value_or(Scalar::add)) {
    case Scalar::relu: return finishWith<Scalar::relu>(area, low, high);
    case Scalar::clamp: return finishWith<Scalar::clamp>(area, low, high);
    case Scalar::gelu: return finishWith<Scalar::gelu>(area, low, high);
    case Scalar::silu: return finishWith<Scalar::silu>(area, low, high);
    default: return finishWith<Scalar::add>(area, low, high);
  }
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(finishArea);

std::optional<Ending> Epilogue::ending(const Call& call, int64_t column) const {
  if (!isEnding()) return std::nullopt;
  const float* first = bias < 0 ? nullptr : call.in(bias) + column;
  if (!function) return Ending{first, -INFINITY, INFINITY};
  if (function == Scalar::relu) return Ending{first, 0, INFINITY};
  return Ending{first, low, high};
}

void finish(const Epilogue& epilogue, const Call& call, float* corner, int64_t rows,
            int64_t columns, int64_t width) {
  if (!epilogue.isEmpty())
    HWY_DYNAMIC_DISPATCH(finishArea)(epilogue, call, corner, rows, columns, width);
}

Kernel thenFinish(Kernel kernel, const Epilogue& epilogue, int64_t rows, int64_t width) {
  if (epilogue.isEmpty()) return kernel;
  return {[=, run = std::move(kernel.run)](const Call& call) {
            run(call);
            forRanges(call.pool, rows, width, [&](int64_t begin, int64_t end) {
              finish(epilogue, call, call.out(0) + begin * width, end - begin, width, width);
            });
          },
          kernel.scratchBytes};
}

}  // namespace regrad::kernels
#endif
