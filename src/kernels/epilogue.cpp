#include "kernels/epilogue.hpp"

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

template <class T>
struct Area {
  T* y;
  const T* bias;
  const T* residual;
  int64_t rows, columns, width;
};

template <Scalar kFunction, class T>
HWY_INLINE void finishWith(Area<T> area, Vec<T> low, Vec<T> high) {
  using tile::HWY_NAMESPACE::apply;
  for (int64_t row = 0; row < area.rows; ++row, area.y += area.width) {
    const T* residual = area.residual != nullptr ? area.residual + row * area.width : nullptr;
    forEachVector<T>(0, area.columns, [=](auto part) {
      Vec<T> y = part.load(area.y);
      if (area.bias != nullptr) y += part.load(area.bias);
      if (residual != nullptr) y += part.load(residual);
      if constexpr (kFunction == Scalar::clamp) {
        y = apply<kFunction>(y, low, high);
      } else if constexpr (kFunction != Scalar::add) {
        y = apply<kFunction>(y);
      }
      part.store(y, area.y);
    });
  }
}

template <class T>
void finishArea(const Epilogue& epilogue, const Call& call, T* corner, int64_t rows,
                int64_t columns, int64_t width) {
  const int64_t offset = corner - call.out<T>(0);
  const Area<T> area{corner,
                     epilogue.bias < 0 ? nullptr : call.in<T>(epilogue.bias) + offset % width,
                     epilogue.residual < 0 ? nullptr : call.in<T>(epilogue.residual) + offset,
                     rows,
                     columns,
                     width};
  const Vec<T> low = splat<T>(static_cast<T>(epilogue.low)),
               high = splat<T>(static_cast<T>(epilogue.high));
  switch (epilogue.function.value_or(Scalar::add)) {
    case Scalar::relu: return finishWith<Scalar::relu>(area, low, high);
    case Scalar::clamp: return finishWith<Scalar::clamp>(area, low, high);
    case Scalar::gelu: return finishWith<Scalar::gelu>(area, low, high);
    case Scalar::silu: return finishWith<Scalar::silu>(area, low, high);
    default: return finishWith<Scalar::add>(area, low, high);
  }
}

REGRAD_INSTANTIATE(finishArea);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

REGRAD_EXPORT(finishArea);

template <class T>
void finish(const Epilogue& epilogue, const Call& call, T* corner, int64_t rows, int64_t columns,
            int64_t width) {
  if (!epilogue.isEmpty())
    REGRAD_DISPATCH(T, finishArea)(epilogue, call, corner, rows, columns, width);
}

template <class T>
Kernel thenFinish(Kernel kernel, const Epilogue& epilogue, int64_t rows, int64_t width) {
  if (epilogue.isEmpty()) return kernel;
  return {[=, run = std::move(kernel.run)](const Call& call) {
            run(call);
            forRanges(call.pool, rows, width, [&](int64_t begin, int64_t end) {
              finish(epilogue, call, call.out<T>(0) + begin * width, end - begin, width, width);
            });
          },
          kernel.scratchBytes};
}

template void finish(const Epilogue&, const Call&, float*, int64_t, int64_t, int64_t);
template void finish(const Epilogue&, const Call&, double*, int64_t, int64_t, int64_t);
template Kernel thenFinish<float>(Kernel, const Epilogue&, int64_t, int64_t);
template Kernel thenFinish<double>(Kernel, const Epilogue&, int64_t, int64_t);

}  // namespace regrad::kernels
#endif
