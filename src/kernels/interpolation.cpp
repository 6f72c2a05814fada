#include "kernels/interpolation.hpp"

#include "base/forced_paths.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/interpolation.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

struct Tap {
  int64_t offset;
  Floats weight;
};

HWY_INLINE Tap tapOf(const Interpolation& s, const Call& call, int64_t tap, int64_t result) {
  const int64_t at = tap * s.results + result;
  return {std::clamp<int64_t>(call.in<int64_t>(1)[at], 0, s.size - 1) * s.inner,
          splat(call.in(2)[at])};
}

/// Two taps a pass, which is all that a linear filter has.
void interpolateRows(const Interpolation s, const Call& call, int64_t row, int64_t end) {
  for (int64_t slab = row / s.results, result = row % s.results; row < end; ++row, ++result) {
    if (result == s.results) std::tie(slab, result) = std::pair(slab + 1, 0);
    const float* x = call.in(0) + slab * s.size * s.inner;
    float* y = call.out(0) + row * s.inner;
    for (int64_t t = 0; t < s.taps; t += 2) {
      const Tap a = tapOf(s, call, t, result),
                b = tapOf(s, call, std::min(t + 1, s.taps - 1), result);
      forEachVector(0, s.inner, [&](auto part) {
        Floats sum = part.load(x + a.offset) * a.weight;
        if (t > 0) sum = part.load(y) + sum;
        if (t + 1 < s.taps) sum += part.load(x + b.offset) * b.weight;
        part.store(sum, y);
      });
    }
  }
}

void spread(const Interpolation s, const Call& call, int64_t slab, int64_t begin, int64_t end) {
  float* dx = call.out(0) + slab * s.size * s.inner;
  for (int64_t row = 0; row < s.size; ++row) {
    forEachVector(begin, end, [&](auto part) { part.store(zeros(), dx + row * s.inner); });
  }
  for (int64_t result = 0; result < s.results; ++result) {
    const float* dy = call.in(0) + (slab * s.results + result) * s.inner;
    for (int64_t t = 0; t < s.taps; ++t) {
      const Tap tap = tapOf(s, call, t, result);
      float* to = dx + tap.offset;
      forEachVector(begin, end,
                    [&](auto part) { part.store(part.load(to) + part.load(dy) * tap.weight, to); });
    }
  }
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(interpolateRows);
HWY_EXPORT(spread);

Kernel interpolate(const Interpolation& s) {
  return {[s](const Call& call) {
    forRanges(call.pool, s.outer * s.results, s.inner * s.taps, [&](int64_t begin, int64_t end) {
      HWY_DYNAMIC_DISPATCH(interpolateRows)(s, call, begin, end);
    });
  }};
}

Kernel interpolateGrad(const Interpolation& s) {
  // A task owns some columns of dx, and adds to them in order.
  const int64_t width = evenPiece(s.inner, isForced(Path::blocks) ? 16 : 512, 16),
                across = ceilDiv(s.inner, width);
  return {[=](const Call& call) {
    forRanges(call.pool, s.outer * across, s.results * width, [&](int64_t block, int64_t end) {
      for (; block < end; ++block) {
        const int64_t first = block % across * width;
        HWY_DYNAMIC_DISPATCH(spread)(s, call, block / across, first,
                                     std::min(s.inner, first + width));
      }
    });
  }};
}

}  // namespace regrad::kernels
#endif
