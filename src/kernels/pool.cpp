#include "kernels/pool.hpp"

#include "kernels/pool_taps.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

/// What one position of the result reads.
struct Patch {
  const float* image;
  int64_t width;
  int64_t channels;
  std::span<const int64_t> lines;
  std::span<const int64_t> columns;
  int64_t own;  ///< the position of the result in its image

  int64_t position(int64_t line, int64_t column) const { return line * width + column; }
  const float* pixel(int64_t position) const { return image + position * channels; }
};

/// A kernel that calls work(call, patch, offset in the result) for each position of the result.
template <class Work>
Kernel forEachPatch(const PoolShape& shape, const PoolTaps& taps, Work work) {
  const int64_t channels = shape.channels;
  const int64_t height = taps.lines.results();
  const int64_t width = taps.columns.results();
  const int64_t pixels = shape.batch * height * width;
  const int64_t imageSize = taps.lines.sources * taps.columns.sources * channels;
  const int64_t meanTaps = std::ssize(taps.lines.taps) * std::ssize(taps.columns.taps) /
                           std::max<int64_t>(height * width, 1);
  return {[=](const Call& call) {
    forRanges(call.pool, pixels, (meanTaps + 1) * channels, [&](int64_t pixel, int64_t end) {
      for (int64_t line = pixel / width; pixel < end; ++line) {
        Patch patch{call.in(0) + line / height * imageSize, taps.columns.sources, channels,
                    taps.lines[line % height]};
        patch.own = pixel - line / height * height * width;
        for (; pixel < std::min(end, (line + 1) * width); ++pixel, ++patch.own) {
          patch.columns = taps.columns[pixel - line * width];
          work(call, patch, pixel * channels);
        }
      }
    });
  }};
}

/// Positions travel through float lanes, whose bits selects and stores leave alone.
HWY_INLINE Floats positionBits(int64_t position) {
  return hn::BitCast(kFloats, hn::Set(kInts, static_cast<int32_t>(position)));
}

/// Calls visit(part, how many vectors from it on), so that several share the walk over the taps.
template <class Visit>
HWY_INLINE HWY_FLATTEN void forEachGroup(int64_t channels, Visit visit) {
  int64_t at = 0;
  for (; at + 4 * kLanes <= channels; at += 4 * kLanes)
    visit(Whole{at}, std::integral_constant<int, 4>());
  if (at + 2 * kLanes <= channels) {
    visit(Whole{at}, std::integral_constant<int, 2>());
    at += 2 * kLanes;
  }
  forEachVector(at, channels, [&](auto part) { visit(part, std::integral_constant<int, 1>()); });
}

template <bool WithPositions>
HWY_INLINE void maxOfPatch(Patch patch, float* y, float* positions) {
  const bool outside = patch.lines.empty() || patch.columns.empty();
  const int64_t first = outside ? 0 : patch.position(patch.lines[0], patch.columns[0]);
  forEachGroup(patch.channels, [=]<int kVectors>(auto part, std::integral_constant<int, kVectors>) {
    Floats best[kVectors], where[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      best[v] = splat(-kInfinity);
      where[v] = positionBits(first);
    }
    for (const int64_t line : patch.lines) {
      for (const int64_t column : patch.columns) {
        const int64_t position = patch.position(line, column);
        const Floats here = positionBits(position);
#pragma GCC unroll 4
        for (int64_t v = 0; v < kVectors; ++v) {
          const Floats x = part.load(patch.pixel(position) + v * kLanes);
          const Mask stays = hn::Or(x <= best[v], hn::IsNaN(best[v]));
          best[v] = hn::IfThenElse(stays, best[v], x);
          where[v] = hn::IfThenElse(stays, where[v], here);
        }
      }
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < kVectors; ++v) {
      part.store(best[v], y + v * kLanes);
      if constexpr (WithPositions) part.store(where[v], positions + v * kLanes);
    }
  });
}

Kernel maxPool(const PoolShape& shape, bool withPositions) {
  return forEachPatch(shape, poolTaps(shape.window),
                      [withPositions](const Call& call, const Patch& patch, int64_t at)
                          __attribute__((always_inline)) {
                            if (withPositions) {
                              maxOfPatch<true>(patch, call.out(0) + at, call.out(1) + at);
                            } else {
                              maxOfPatch<false>(patch, call.out(0) + at, nullptr);
                            }
                          });
}

/// Each position of x takes the gradients of the windows that chose it.
Kernel maxPoolGrad(const PoolShape& shape) {
  return forEachPatch(
      shape, transposed(poolTaps(shape.window)),
      [](const Call& call, const Patch& patch, int64_t at) __attribute__((always_inline)) {
        const auto here = hn::Set(kInts, static_cast<int32_t>(patch.own));
        const float* positions = call.in(1) + (patch.image - call.in(0));
        float* dx = call.out(0) + at;
        forEachGroup(patch.channels, [=]<int kVectors>(auto part,
                                                       std::integral_constant<int, kVectors>) {
          Floats sums[kVectors];
#pragma GCC unroll 4
          for (Floats& sum : sums) sum = zeros();
          for (const int64_t line : patch.lines) {
            for (const int64_t column : patch.columns) {
#pragma GCC unroll 4
              for (int64_t v = 0; v < kVectors; ++v) {
                const int64_t offset = patch.position(line, column) * patch.channels + v * kLanes;
                const auto chosen = hn::BitCast(kInts, part.load(positions + offset)) == here;
                sums[v] += hn::IfThenElseZero(hn::RebindMask(kFloats, chosen),
                                              part.load(patch.image + offset));
              }
            }
          }
#pragma GCC unroll 4
          for (int64_t v = 0; v < kVectors; ++v) part.store(sums[v], dx + v * kLanes);
        });
      });
}

Kernel sumOfTaps(const PoolShape& shape, const PoolTaps& taps) {
  return forEachPatch(shape, taps,
                      [](const Call& call, const Patch& patch, int64_t at)
                          __attribute__((always_inline)) {
                            float* y = call.out(0) + at;
                            forEachVector(0, patch.channels, [=](auto part) {
                              Floats sum = zeros();
                              for (const int64_t line : patch.lines) {
                                Floats ofLine = zeros();
                                for (const int64_t column : patch.columns) {
                                  ofLine += part.load(patch.pixel(patch.position(line, column)));
                                }
                                sum += ofLine;
                              }
                              part.store(sum, y);
                            });
                          });
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(maxPool);
HWY_EXPORT(maxPoolGrad);
HWY_EXPORT(sumOfTaps);

Kernel maxPool(const PoolShape& shape, bool withPositions) {
  return HWY_DYNAMIC_DISPATCH(maxPool)(shape, withPositions);
}
Kernel maxPoolGrad(const PoolShape& shape) { return HWY_DYNAMIC_DISPATCH(maxPoolGrad)(shape); }
Kernel sumPool(const PoolShape& shape) {
  return HWY_DYNAMIC_DISPATCH(sumOfTaps)(shape, poolTaps(shape.window));
}
Kernel sumPoolGrad(const PoolShape& shape) {
  return HWY_DYNAMIC_DISPATCH(sumOfTaps)(shape, transposed(poolTaps(shape.window)));
}

}  // namespace regrad::kernels
#endif
