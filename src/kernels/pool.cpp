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
template <class T>
struct Patch {
  const T* image;
  int64_t width;
  int64_t channels;
  std::span<const int64_t> lines;
  std::span<const int64_t> columns;
  int64_t own;  ///< the position of the result in its image

  int64_t position(int64_t line, int64_t column) const { return line * width + column; }
  const T* pixel(int64_t position) const { return image + position * channels; }
};

/// A kernel that calls work(call, patch, offset in the result) for each position of the result.
template <class T, class Work>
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
        Patch<T> patch{call.in<T>(0) + line / height * imageSize, taps.columns.sources, channels,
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

/// Positions travel through the lanes of reals, whose bits selects and stores leave alone.
template <class T>
HWY_INLINE Vec<T> positionBits(int64_t position) {
  return hn::BitCast(kTag<T>, hn::Set(kIntTag<T>, static_cast<int32_t>(position)));
}

template <class T, class Part>
HWY_INLINE void storePositions(Part part, Vec<T> bits, int32_t* positions) {
  if constexpr (kIsDouble<T>) {
    std::array<int64_t, kLanesOf<T>> lanes;
    hn::StoreU(hn::BitCast(kIntTag<T>, bits), kIntTag<T>, lanes.data());
    std::copy_n(lanes.data(), std::min(part.count, kLanesOf<T>), positions + part.at);
  } else {
    part.store(bits, reinterpret_cast<float*>(positions));
  }
}

template <class T, class Part>
HWY_INLINE auto loadPositions(Part part, const int32_t* positions) {
  if constexpr (kIsDouble<T>) {
    std::array<int32_t, kLanesOf<T>> lanes{};
    std::copy_n(positions + part.at, std::min(part.count, kLanesOf<T>), lanes.data());
    const hn::Rebind<int32_t, decltype(kTag<T>)> narrow;
    return hn::PromoteTo(kIntTag<T>, hn::LoadU(narrow, lanes.data()));
  } else {
    return hn::BitCast(kInts, part.load(reinterpret_cast<const float*>(positions)));
  }
}

/// Calls visit(part, how many vectors from it on), so that several share the walk over the taps.
template <class T, class Visit>
HWY_INLINE HWY_FLATTEN void forEachGroup(int64_t channels, Visit visit) {
  int64_t at = 0;
  for (; at + 4 * kLanesOf<T> <= channels; at += 4 * kLanesOf<T>)
    visit(Whole<T>{at}, std::integral_constant<int, 4>());
  if (at + 2 * kLanesOf<T> <= channels) {
    visit(Whole<T>{at}, std::integral_constant<int, 2>());
    at += 2 * kLanesOf<T>;
  }
  forEachVector<T>(at, channels, [&](auto part) { visit(part, std::integral_constant<int, 1>()); });
}

template <bool WithPositions, class T>
HWY_INLINE void maxOfPatch(Patch<T> patch, T* y, int32_t* positions) {
  const bool outside = patch.lines.empty() || patch.columns.empty();
  const int64_t first = outside ? 0 : patch.position(patch.lines[0], patch.columns[0]);
  forEachGroup<T>(patch.channels,
                  [=]<int kVectors>(auto part, std::integral_constant<int, kVectors>) {
                    Vec<T> best[kVectors], where[kVectors];
#pragma GCC unroll 4
                    for (int v = 0; v < kVectors; ++v) {
                      best[v] = splat<T>(-kInfinity);
                      where[v] = positionBits<T>(first);
                    }
                    for (const int64_t line : patch.lines) {
                      for (const int64_t column : patch.columns) {
                        const int64_t position = patch.position(line, column);
                        const Vec<T> here = positionBits<T>(position);
#pragma GCC unroll 4
                        for (int64_t v = 0; v < kVectors; ++v) {
                          const Vec<T> x = part.load(patch.pixel(position) + v * kLanesOf<T>);
                          const MaskOf<T> stays = hn::Or(x <= best[v], hn::IsNaN(best[v]));
                          best[v] = hn::IfThenElse(stays, best[v], x);
                          where[v] = hn::IfThenElse(stays, where[v], here);
                        }
                      }
                    }
#pragma GCC unroll 4
                    for (int64_t v = 0; v < kVectors; ++v) {
                      part.store(best[v], y + v * kLanesOf<T>);
                      if constexpr (WithPositions)
                        storePositions<T>(part, where[v], positions + v * kLanesOf<T>);
                    }
                  });
}

template <class T>
Kernel maxPool(const PoolShape& shape, bool withPositions) {
  return forEachPatch<T>(shape, poolTaps(shape.window),
                         [withPositions](const Call& call, const Patch<T>& patch, int64_t at)
                             __attribute__((always_inline)) {
                               if (withPositions) {
                                 maxOfPatch<true>(patch, call.out<T>(0) + at,
                                                  call.out<int32_t>(1) + at);
                               } else {
                                 maxOfPatch<false>(patch, call.out<T>(0) + at, nullptr);
                               }
                             });
}

/// Where windows do not overlap, a position of x has one window or none, and there is no sum.
template <class T>
Kernel disjointMaxPoolGrad(const PoolShape& shape, const PoolTaps& readers) {
  const int64_t height = readers.lines.results(), width = readers.columns.results();
  Ints columns;  // the offset of each one's window in a line of dy, or -1
  for (int64_t column = 0; column < width; ++column)
    columns.push_back(
        readers.columns[column].empty() ? -1 : readers.columns[column][0] * shape.channels);
  return {[=](const Call& call) {
    const int64_t channels = shape.channels;
    forRanges(call.pool, shape.batch * height, width * channels, [&](int64_t line, int64_t end) {
      for (T* dx = call.out<T>(0) + line * width * channels; line < end; ++line) {
        const std::span<const int64_t> read = readers.lines[line % height];
        if (read.empty()) {
          dx = std::fill_n(dx, width * channels, T{0});
          continue;
        }
        const int64_t start =
            (line / height * readers.lines.sources + read[0]) * readers.columns.sources * channels;
        const T* dy = call.in<T>(0) + start;
        const int32_t* positions = call.in<int32_t>(1) + start;
        auto own = static_cast<int32_t>(line % height * width);
        for (const int64_t column : columns) {
          const auto here = hn::Set(kIntTag<T>, own++);
          forEachVector<T>(0, channels, [=](auto part) {
            if (column < 0) return part.store(zeros<T>(), dx);
            const auto chosen = loadPositions<T>(part, positions + column) == here;
            part.store(hn::IfThenElseZero(hn::RebindMask(kTag<T>, chosen), part.load(dy + column)),
                       dx);
          });
          dx += channels;
        }
      }
    });
  }};
}

/// Each position of x takes the gradients of the windows that chose it.
template <class T>
Kernel maxPoolGrad(const PoolShape& shape) {
  const PoolTaps readers = transposed(poolTaps(shape.window));
  if (readers.lines.longest() <= 1 && readers.columns.longest() <= 1)
    return disjointMaxPoolGrad<T>(shape, readers);
  return forEachPatch<T>(
      shape, readers,
      [](const Call& call, const Patch<T>& patch, int64_t at) __attribute__((always_inline)) {
        const auto here = hn::Set(kIntTag<T>, static_cast<int32_t>(patch.own));
        const int32_t* positions = call.in<int32_t>(1) + (patch.image - call.in<T>(0));
        T* dx = call.out<T>(0) + at;
        forEachGroup<T>(
            patch.channels, [=]<int kVectors>(auto part, std::integral_constant<int, kVectors>) {
              Vec<T> sums[kVectors];
#pragma GCC unroll 4
              for (Vec<T>& sum : sums) sum = zeros<T>();
              for (const int64_t line : patch.lines) {
                for (const int64_t column : patch.columns) {
#pragma GCC unroll 4
                  for (int64_t v = 0; v < kVectors; ++v) {
                    const int64_t offset =
                        patch.position(line, column) * patch.channels + v * kLanesOf<T>;
                    const auto chosen = loadPositions<T>(part, positions + offset) == here;
                    sums[v] += hn::IfThenElseZero(hn::RebindMask(kTag<T>, chosen),
                                                  part.load(patch.image + offset));
                  }
                }
              }
#pragma GCC unroll 4
              for (int64_t v = 0; v < kVectors; ++v) part.store(sums[v], dx + v * kLanesOf<T>);
            });
      });
}

template <class T>
Kernel sumOfTaps(const PoolShape& shape, const PoolTaps& taps) {
  return forEachPatch<T>(shape, taps,
                         [](const Call& call, const Patch<T>& patch, int64_t at)
                             __attribute__((always_inline)) {
                               T* y = call.out<T>(0) + at;
                               forEachVector<T>(0, patch.channels, [=](auto part) {
                                 Vec<T> sum = zeros<T>();
                                 for (const int64_t line : patch.lines) {
                                   Vec<T> ofLine = zeros<T>();
                                   for (const int64_t column : patch.columns) {
                                     ofLine += part.load(patch.pixel(patch.position(line, column)));
                                   }
                                   sum += ofLine;
                                 }
                                 part.store(sum, y);
                               });
                             });
}

REGRAD_INSTANTIATE(maxPool);
REGRAD_INSTANTIATE(maxPoolGrad);
REGRAD_INSTANTIATE(sumOfTaps);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

REGRAD_EXPORT(maxPool);
REGRAD_EXPORT(maxPoolGrad);
REGRAD_EXPORT(sumOfTaps);

Kernel maxPool(const PoolShape& shape, bool withPositions) {
  return REGRAD_FOR(shape.dtype, maxPool)(shape, withPositions);
}
Kernel maxPoolGrad(const PoolShape& shape) { return REGRAD_FOR(shape.dtype, maxPoolGrad)(shape); }
Kernel sumPool(const PoolShape& shape) {
  return REGRAD_FOR(shape.dtype, sumOfTaps)(shape, poolTaps(shape.window));
}
Kernel sumPoolGrad(const PoolShape& shape) {
  return REGRAD_FOR(shape.dtype, sumOfTaps)(shape, transposed(poolTaps(shape.window)));
}

}  // namespace regrad::kernels
#endif
