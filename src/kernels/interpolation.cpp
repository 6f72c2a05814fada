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

template <class T>
struct Tap {
  int64_t offset;
  Vec<T> weight;
};

template <class T>
HWY_INLINE Tap<T> tapOf(const Interpolation& s, const Call& call, int64_t tap, int64_t result) {
  const int64_t at = tap * s.results + result;
  return {std::clamp<int64_t>(call.in<int64_t>(1)[at], 0, s.size - 1) * s.inner,
          splat<T>(call.in<T>(2)[at])};
}

/// Two taps a pass, which is all that a linear filter has.
template <class T>
void interpolateRows(const Interpolation s, const Call& call, int64_t row, int64_t end) {
  for (int64_t slab = row / s.results, result = row % s.results; row < end; ++row, ++result) {
    if (result == s.results) std::tie(slab, result) = std::pair(slab + 1, 0);
    const T* x = call.in<T>(0) + slab * s.size * s.inner;
    T* y = call.out<T>(0) + row * s.inner;
    for (int64_t t = 0; t < s.taps; t += 2) {
      const Tap<T> a = tapOf<T>(s, call, t, result),
                   b = tapOf<T>(s, call, std::min(t + 1, s.taps - 1), result);
      forEachVector<T>(0, s.inner, [&](auto part) {
        Vec<T> sum = part.load(x + a.offset) * a.weight;
        if (t > 0) sum = part.load(y) + sum;
        if (t + 1 < s.taps) sum += part.load(x + b.offset) * b.weight;
        part.store(sum, y);
      });
    }
  }
}

template <class T>
void spread(const Interpolation s, const Call& call, int64_t slab, int64_t begin, int64_t end) {
  T* dx = call.out<T>(0) + slab * s.size * s.inner;
  for (int64_t row = 0; row < s.size; ++row) {
    forEachVector<T>(begin, end, [&](auto part) { part.store(zeros<T>(), dx + row * s.inner); });
  }
  for (int64_t result = 0; result < s.results; ++result) {
    const T* dy = call.in<T>(0) + (slab * s.results + result) * s.inner;
    for (int64_t t = 0; t < s.taps; ++t) {
      const Tap<T> tap = tapOf<T>(s, call, t, result);
      T* to = dx + tap.offset;
      forEachVector<T>(begin, end, [&](auto part) {
        part.store(part.load(to) + part.load(dy) * tap.weight, to);
      });
    }
  }
}

/// Four taps a pass, which is all that a bilinear filter has.
template <class T>
void blendRange(const Interpolation s, const Call& call, int64_t result, int64_t end) {
  for (; result < end; ++result) {
    T* y = call.out<T>(0) + result * s.inner;
    for (int64_t t = 0, pass = 0; t < s.taps; ++pass) {
      int64_t offsets[4];
      Vec<T> weights[4];
      int count = 0;
      for (; t < s.taps && count < 4; ++t) {
        const int64_t position = call.in<int64_t>(1 + 2 * t)[result];
        offsets[count] = std::min(position, s.size - 1) * s.inner;
        weights[count] = splat<T>(call.in<T>(2 + 2 * t)[result]);
        count += position >= 0 ? 1 : 0;
      }
      forEachVector<T>(0, s.inner, [&, x = call.in<T>(0)](auto part) {
        Vec<T> sum = pass > 0 ? part.load(y) : zeros<T>();
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          if (i < count) sum += part.load(x + offsets[i]) * weights[i];
        }
        part.store(sum, y);
      });
    }
  }
}

REGRAD_INSTANTIATE(blendRange);
REGRAD_INSTANTIATE(interpolateRows);
REGRAD_INSTANTIATE(spread);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

REGRAD_EXPORT(interpolateRows);
REGRAD_EXPORT(spread);
REGRAD_EXPORT(blendRange);

Kernel blendRows(const Interpolation& s) {
  return {[s](const Call& call) {
    forRanges(call.pool, s.results, s.inner * s.taps, [&](int64_t begin, int64_t end) {
      REGRAD_FOR(s.dtype, blendRange)(s, call, begin, end);
    });
  }};
}

Kernel interpolate(const Interpolation& s) {
  return {[s](const Call& call) {
    forRanges(call.pool, s.outer * s.results, s.inner * s.taps, [&](int64_t begin, int64_t end) {
      REGRAD_FOR(s.dtype, interpolateRows)(s, call, begin, end);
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
        REGRAD_FOR(s.dtype, spread)(s, call, block / across, first,
                                    std::min(s.inner, first + width));
      }
    });
  }};
}

}  // namespace regrad::kernels
#endif
