// A depthwise convolution has one multiply-add for each load, unless neighbouring pixels share
// theirs. So a strip of pixels along a row stays in registers, one vector of channels at a time.
// Strips go down the image before they go across, which finds the rows that they share in L1.
#include "kernels/conv/algorithms.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;
using namespace convolution;
using namespace gemm;

constexpr int kStrip = 8;
template <class T>
constexpr int64_t kBlockChannels = 512 / sizeof(T);  ///< the rows under a strip then fit L1
constexpr int64_t kMostTapRows = 7;

/// Which column of its source tap `t` of a strip's pixel `r` reads, if any. Backward, the strip
/// begins at a multiple of the stride, counted from the padding.
template <int kTapsIn, int kStrideIn, bool kBackwardIn>
struct Pattern {
  static constexpr int kTaps = kTapsIn, kStride = kStrideIn;
  static constexpr bool kBackward = kBackwardIn;
  static constexpr int kColumns =
      kBackward ? (kStrip + kTaps - 2) / kStride + 1 : (kStrip - 1) * kStride + kTaps;

  /// The tap, which may be none of the filter's.
  static constexpr int tapOf(int r, int column) {
    return kBackward ? r + kTaps - 1 - column * kStride : column - r * kStride;
  }
};

/// One strip in one row. The source is x, or backward dy.
template <class T>
struct Strip {
  int64_t channels;
  int64_t tapRows = 0;  ///< that fall within the source
  std::array<const T*, kMostTapRows> sources;
  std::array<int64_t, kMostTapRows> taps;  ///< offsets in the filter
  int64_t pixels;                          ///< the offset of the first in their tensor
  uint32_t hasColumn, hasPixel;            ///< a bit for each that exists
};

/// Calls visit(column's vector, tap, pixel) for each multiply-add of one row of taps.
template <class P, bool kEdge, class T, class Part, class Visit>
HWY_INLINE void slide(const Strip<T>& strip, const T* source, Part part, Visit visit) {
#pragma GCC unroll 24
  for (int column = 0; column < P::kColumns; ++column, source += strip.channels) {
    if (kEdge && (strip.hasColumn >> column & 1) == 0) continue;
    const Vec<T> x = part.load(source);
#pragma GCC unroll 8
    for (int r = 0; r < kStrip; ++r) {
      const int tap = P::tapOf(r, column);
      if (tap >= 0 && tap < P::kTaps) visit(x, tap, r);
    }
  }
}

template <class P, bool kEdge, class T, class Part>
HWY_INLINE HWY_FLATTEN void convolve(const Strip<T>& strip, const T* filter, T* target,
                                     const Ending<T>* ending, Part part) {
  Vec<T> sums[kStrip];
#pragma GCC unroll 8
  for (Vec<T>& sum : sums) sum = zeros<T>();
  for (int64_t row = 0; row < strip.tapRows; ++row) {
    Vec<T> weights[P::kTaps];
#pragma GCC unroll 8
    for (int t = 0; t < P::kTaps; ++t)
      weights[t] = part.load(filter + strip.taps[row] + t * strip.channels);
    slide<P, kEdge>(strip, strip.sources[row], part, [&](Vec<T> x, int tap, int r) {
      sums[r] = hn::MulAdd(x, weights[tap], sums[r]);
    });
  }
  if (ending != nullptr) {
    const Vec<T> low = splat<T>(ending->low), high = splat<T>(ending->high);
    const Vec<T> bias = ending->bias != nullptr ? part.load(ending->bias) : splat<T>(-0.0);
#pragma GCC unroll 8
    for (Vec<T>& sum : sums) sum = bounded(sum + bias, low, high);
  }
  target += strip.pixels;
#pragma GCC unroll 8
  for (int r = 0; r < kStrip; ++r, target += strip.channels) {
    if (!kEdge || (strip.hasPixel >> r & 1) != 0) part.store(sums[r], target);
  }
}

template <class P, bool kEdge, class T, class Part>
HWY_INLINE HWY_FLATTEN void correlate(const Strip<T>& strip, const T* dy, T* filter, Part part) {
  Vec<T> g[kStrip];
  dy += strip.pixels;
#pragma GCC unroll 8
  for (int r = 0; r < kStrip; ++r, dy += strip.channels) {
    g[r] = !kEdge || (strip.hasPixel >> r & 1) != 0 ? part.load(dy) : zeros<T>();
  }
  for (int64_t row = 0; row < strip.tapRows; ++row) {
    Vec<T> sums[P::kTaps];
#pragma GCC unroll 8
    for (Vec<T>& sum : sums) sum = zeros<T>();
    slide<P, kEdge>(strip, strip.sources[row], part,
                    [&](Vec<T> x, int tap, int r) { sums[tap] = hn::MulAdd(x, g[r], sums[tap]); });
    T* to = filter + strip.taps[row];
#pragma GCC unroll 8
    for (int t = 0; t < P::kTaps; ++t, to += strip.channels)
      part.store(part.load(to) + sums[t], to);
  }
}

/// The image whose pixels make the strips is y, or backward dx.
class Geometry {
 public:
  /// With several `threads`, a small batch is cut into a band of rows for each, as the products
  /// before and after it are. So each thread mostly reads what it wrote.
  Geometry(const ConvShape& shape, bool backward, int threads = 1)
      : w_(shape.window), backward_(backward), channels_(shape.inChannels), batch_(shape.batch) {
    if (w_.taps.size() == 1) {
      for (Ints* list : {&w_.input, &w_.output, &w_.taps, &w_.strides, &w_.dilations}) {
        list->insert(list->begin(), 1);
      }
      w_.padBefore.insert(w_.padBefore.begin(), 0);
    }
    if (backward) std::swap(w_.input, w_.output);
    constexpr int64_t kTaskResults = 64 << 10, kTaskRows = 16;
    lead_ = backward ? w_.padBefore[1] % w_.strides[1] : 0;
    const int64_t useful = batch_ * product(w_.output) * channels_ / kTaskElements;
    const int64_t bands = ceilDiv(std::clamp<int64_t>(useful, 1, threads), batch_);
    rows_ = Split::into(roundUp(ceilDiv(w_.output[0], kTaskRows), bands), w_.output[0]);
    strips_ = Split::atMost(kTaskResults / (rows_.largest() * kStrip * channels_),
                            ceilDiv(w_.output[1] + lead_, kStrip));
  }

  int64_t tasks() const { return batch_ * rows_.count() * strips_.count(); }
  int64_t filterElements() const { return product(w_.taps) * channels_; }

  /// Calls visit(strip, whether it is at an edge, part) for the task's vectors.
  template <class P, class T, class Visit>
  HWY_INLINE void forEachStrip(int64_t task, const T* source, Visit visit) const {
    const Range strips = strips_[task % strips_.count()];
    const Range rows = rows_[task / strips_.count() % rows_.count()];
    const int64_t image = task / strips_.count() / rows_.count();
    source += image * product(w_.input) * channels_;
    for (int64_t s = strips.begin; s < strips.end(); ++s) {
      const int64_t first = s * kStrip - lead_;
      const int64_t column = backward_ ? (first + w_.padBefore[1] - (P::kTaps - 1)) / P::kStride
                                       : first * P::kStride - w_.padBefore[1];
      Strip<T> strip{.channels = channels_,
                     .hasColumn = within(column, P::kColumns, w_.input[1]),
                     .hasPixel = within(first, kStrip, w_.output[1])};
      const bool isInside =
          std::popcount(strip.hasColumn) + std::popcount(strip.hasPixel) == P::kColumns + kStrip;
      for (int64_t block = 0; block < channels_; block += kBlockChannels<T>) {
        const int64_t end = std::min(channels_, block + kBlockChannels<T>);
        for (int64_t row = rows.begin; row < rows.end(); ++row) {
          listTapRows<P>(strip, row, source + column * channels_);
          strip.pixels = ((image * w_.output[0] + row) * w_.output[1] + first) * channels_;
          int64_t at = block;
          for (; isInside && at + kLanesOf<T> <= end; at += kLanesOf<T>)
            visit(strip, std::false_type(), Whole<T>{at});
          forEachVector<T>(at, end, [&](auto part) { visit(strip, std::true_type(), part); });
        }
      }
    }
  }

 private:
  /// A bit for each of `count` positions from `first` on that lies in [0, size).
  static uint32_t within(int64_t first, int count, int64_t size) {
    const auto below = [&](int64_t end) {
      return (1U << std::clamp<int64_t>(end - first, 0, count)) - 1;
    };
    return below(size) & ~below(0);
  }

  template <class P, class T>
  HWY_INLINE void listTapRows(Strip<T>& strip, int64_t row, const T* source) const {
    const int64_t halves = w_.strides[0] - 1;
    strip.tapRows = 0;
    for (int64_t t = 0; t < w_.taps[0]; ++t) {
      const int64_t reach = t * w_.dilations[0] - w_.padBefore[0];
      const int64_t from = backward_ ? (row - reach) >> halves : (row << halves) + reach;
      if (from < 0 || from >= w_.input[0] || (backward_ && ((row - reach) & halves) != 0)) continue;
      strip.sources[strip.tapRows] = source + from * w_.input[1] * channels_;
      strip.taps[strip.tapRows++] = t * P::kTaps * channels_;
    }
  }

  Window w_;  ///< over two axes, from the source to the strips
  bool backward_;
  int64_t channels_, batch_;
  int64_t lead_;  ///< how far before the image the first strip begins
  Split rows_, strips_;
};

template <class P, class T>
Kernel convolving(const ConvShape& shape, const ConvOptions& options) {
  const Geometry geometry(shape, P::kBackward, options.threads);
  return {[geometry, epilogue = options.epilogue](const Call& call) {
    const std::optional<Ending<T>> ending = epilogue.ending<T>(call, 0);
    call.pool.run(geometry.tasks(), [&](int64_t task, int) {
      geometry.forEachStrip<P>(task, call.in<T>(0),
                               [&](const Strip<T>& strip, auto isEdge, auto part) {
                                 convolve<P, isEdge>(strip, call.in<T>(1), call.out<T>(0),
                                                     ending ? &*ending : nullptr, part);
                               });
    });
  }};
}

template <class P, class T>
Kernel correlating(const ConvShape& shape) {
  constexpr int64_t kMostParts = 64;
  const Geometry geometry(shape, false);
  const Split parts = Split::into(kMostParts, geometry.tasks());
  const int64_t size = geometry.filterElements();
  ScratchLayout<T> scratch;
  const PartialSums<T> sums(parts.count(), size / shape.inChannels, shape.inChannels, scratch);
  const auto run = [=, channels = shape.inChannels](const Call& call) {
    call.pool.run(parts.count(), [&](int64_t number, int) {
      T* filter = sums.part(number, {call.out<T>(0), channels}, call).data;
      std::fill_n(filter, size, T{0});
      for (int64_t task = parts[number].begin; task < parts[number].end(); ++task) {
        geometry.forEachStrip<P>(task, call.in<T>(0),
                                 [&](const Strip<T>& strip, auto isEdge, auto part) {
                                   correlate<P, isEdge>(strip, call.in<T>(1), filter, part);
                                 });
      }
    });
    sums.combine({call.out<T>(0), channels}, call);
  };
  return {run, scratch.bytes()};
}

template <int kTaps, int kStride, class T>
Kernel kernelFor(const ConvShape& shape, std::optional<Direction> direction,
                 const ConvOptions& options) {
  if (!direction) return correlating<Pattern<kTaps, kStride, false>, T>(shape);
  if (direction == Direction::forward)
    return convolving<Pattern<kTaps, kStride, false>, T>(shape, options);
  return convolving<Pattern<kTaps, kStride, true>, T>(shape, options);
}

/// With no direction, the filter's gradient.
template <class T>
Kernel depthwiseKernel(const ConvShape& shape, std::optional<Direction> direction,
                       const ConvOptions& options) {
  constexpr std::array kKernels = {kernelFor<3, 1, T>, kernelFor<3, 2, T>, kernelFor<5, 1, T>,
                                   kernelFor<5, 2, T>, kernelFor<7, 1, T>};
  const Window& w = shape.window;
  return kKernels.at(w.taps.back() - 3 + w.strides.back() - 1)(shape, direction, options);
}

REGRAD_INSTANTIATE(depthwiseKernel);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

REGRAD_EXPORT(depthwiseKernel);

bool convolution::slidesInRegisters(const ConvShape& shape) {
  const Window& w = shape.window;
  const int64_t taps = w.taps.back();
  return isDepthwise(shape) && w.taps.size() <= 2 && w.taps[0] <= 7 && w.strides[0] <= 2 &&
         w.dilations.back() == 1 && w.padBefore.back() >= 0 &&
         (taps == 3 || taps == 5 ? w.strides.back() <= 2 : taps == 7 && w.strides.back() == 1);
}

Kernel convolution::depthwise(const ConvShape& shape, Direction direction,
                              const ConvOptions& options) {
  const Epilogue& epilogue = options.epilogue;
  const Ints& image = direction == Direction::forward ? shape.window.output : shape.window.input;
  return withReal(options.dtype, [&]<class T>(T) {
    Kernel kernel = REGRAD_DISPATCH(T, depthwiseKernel)(shape, direction, options);
    if (epilogue.isEnding()) return kernel;
    return thenFinish<T>(std::move(kernel), epilogue, shape.batch * product(image),
                         shape.inChannels);
  });
}

Kernel convolution::depthwiseFilterGrad(const ConvShape& shape, const ConvOptions& options) {
  return REGRAD_FOR(options.dtype, depthwiseKernel)(shape, std::nullopt, {});
}

}  // namespace regrad::kernels
#endif
