#include "kernels/conv/bands.hpp"

#include <algorithm>

#include "kernels/gemm/pack.hpp"

namespace regrad::kernels::convolution {
namespace {

using namespace gemm;

Ints channelsLastStrides(Ints spatial, int64_t channels) {
  spatial.insert(spatial.begin(), 1);
  spatial.push_back(channels);
  return denseStrides(spatial);
}

}  // namespace

Bands::Bands(const ConvShape& shape, Direction direction, const Limits& limits) {
  const Window& window = shape.window;
  sourceStrides_ = channelsLastStrides(window.input, shape.inChannels);
  targetStrides_ = channelsLastStrides(window.output, shape.outChannels);
  if (direction == Direction::backward) std::swap(sourceStrides_, targetStrides_);

  Ints extents;
  Ints phaseCounts;
  for (size_t i = 0; i < window.taps.size(); ++i) {
    const Axis& axis = axes_.emplace_back(makeAxis(window, i, direction));
    extents.push_back(axis.extent(axis.positions()));
    phaseCounts.push_back(std::ssize(axis.phases));
    copies_ |= axis.first < 0 || axis.first + extents.back() > axis.source;
  }
  int64_t pixelStride = sourceStrides_[axes_.size()];
  if (limits.staggeredLine > 0 && pixelStride % (4 * limits.staggeredLine) == 0) {
    pixelStride += limits.staggeredLine;
    copies_ = true;
  }
  copyStrides_ = copies_ ? channelsLastStrides(extents, pixelStride) : sourceStrides_;
  cut(shape.batch, limits);
  forEachIndex(phaseCounts, [&](const Index& remainders, int64_t) {
    phases_.push_back(makePhase(remainders, window.taps));
  });
}

Bands::Axis Bands::makeAxis(const Window& window, size_t i, Direction direction) {
  const int64_t stride = window.strides[i];
  const auto reach = [&](int64_t tap) { return tap * window.dilations[i] - window.padBefore[i]; };
  Axis axis;
  if (direction == Direction::forward) {
    axis = {window.input[i], window.output[i], stride};
    axis.phases.resize(1);
    for (int64_t tap = 0; tap < window.taps[i]; ++tap) axis.phases[0].push_back({tap, reach(tap)});
  } else {
    // Input q stride + r is read by output o = q + (r - reach) / stride, where that is whole.
    axis = {window.output[i], window.input[i], 1};
    axis.phases.resize(std::min(stride, window.input[i]));
    for (int64_t r = 0; r < std::ssize(axis.phases); ++r) {
      for (int64_t tap = 0; tap < window.taps[i]; ++tap) {
        const int64_t distance = r - reach(tap);
        if (distance % stride == 0) axis.phases[r].push_back({tap, distance / stride});
      }
    }
  }

  Ints reaches;
  for (const auto& taps : axis.phases) {
    for (const Axis::Tap& tap : taps) reaches.push_back(tap.reach);
  }
  if (!reaches.empty()) {
    axis.first = std::ranges::min(reaches);
    axis.span = std::ranges::max(reaches) - axis.first + 1;
  }
  return axis;
}

void Bands::cut(int64_t batch, const Limits& limits) {
  const Axis& outer = axes_[0];
  int64_t slicePixels = 1;
  for (size_t i = 1; i < axes_.size(); ++i) slicePixels *= axes_[i].positions();

  // However large a slice is, a band has enough of them that most of its source is its own.
  const int64_t fit = (limits.sourceElements / copyStrides_[1] - outer.span) / outer.stride + 1;
  const int64_t slices = std::min(limits.pixels / slicePixels, fit);
  const int64_t fewest = copies_ ? (outer.span - 1) / outer.stride : 1;
  slices_ = Split::atMost(std::max(slices, fewest), outer.positions());
  images_ = Split::atMost(slices_.count() == 1 ? slices / outer.positions() : 1, batch);
  if (copies_) copyStrides_[0] = outer.extent(slices_.largest()) * copyStrides_[1];
}

Phase Bands::makePhase(const Index& remainders, const Ints& taps) const {
  Phase phase{.taps = {0}, .tapOffsets = {0}};
  for (int64_t image = 0; image < images_.largest(); ++image) {
    phase.sources.push_back(image * copyStrides_[0]);
    phase.targets.push_back(image * targetStrides_[0]);
  }
  // Each axis in turn replaces every entry of a table by one for each of its own.
  const auto expand = [](Ints& table, int64_t count, auto entry) {
    Ints expanded;
    expanded.reserve(table.size() * count);
    for (const int64_t outer : table) {
      for (int64_t i = 0; i < count; ++i) expanded.push_back(entry(outer, i));
    }
    table = std::move(expanded);
  };
  for (size_t i = 0; i < axes_.size(); ++i) {
    const Axis& axis = axes_[i];
    const int64_t period = std::ssize(axis.phases);
    const auto& own = axis.phases[remainders[i]];
    int64_t positions = ceilDiv(axis.target - remainders[i], period);
    if (i == 0) positions = std::min(positions, slices_.largest());

    expand(phase.taps, std::ssize(own),
           [&](int64_t outer, int64_t t) { return outer * taps[i] + own[t].index; });
    expand(phase.tapOffsets, std::ssize(own), [&](int64_t outer, int64_t t) {
      return outer + (own[t].reach - axis.first) * copyStrides_[i + 1];
    });
    expand(phase.sources, positions,
           [&](int64_t outer, int64_t q) { return outer + q * axis.stride * copyStrides_[i + 1]; });
    expand(phase.targets, positions, [&](int64_t outer, int64_t q) {
      return outer + (q * period + remainders[i]) * targetStrides_[i + 1];
    });
  }
  return phase;
}

template <class T>
const T* Bands::source(int64_t band, const T* tensor, T* scratch) const {
  const Range images = images_[band / slices_.count()];
  const Range slices = slices_[band % slices_.count()];
  const T* from = tensor + images.begin * sourceStrides_[0];
  if (copies_) {
    for (int64_t image = 0; image < images.size; ++image) {
      copy(0, slices, from + image * sourceStrides_[0], scratch + image * copyStrides_[0]);
    }
    return scratch;
  }
  for (size_t i = 0; i < axes_.size(); ++i) from += axes_[i].first * sourceStrides_[i + 1];
  return from + slices.begin * axes_[0].stride * sourceStrides_[1];
}

template <class T>
void Bands::copy(size_t i, Range positions, const T* from, T* to) const {
  const Axis& axis = axes_[i];
  const int64_t fromStride = sourceStrides_[i + 1];
  const int64_t toStride = copyStrides_[i + 1];
  const int64_t first = positions.begin * axis.stride + axis.first;
  const int64_t extent = axis.extent(positions.size);
  const int64_t begin = std::clamp<int64_t>(-first, 0, extent);
  const int64_t end = std::clamp(axis.source - first, begin, extent);

  std::fill(to, to + begin * toStride, T{0});
  if (i + 1 < axes_.size()) {
    for (int64_t at = begin; at < end; ++at) {
      copy(i + 1, {0, axes_[i + 1].positions()}, from + (first + at) * fromStride,
           to + at * toStride);
    }
  } else if (begin < end) {
    const T* line = from + (first + begin) * fromStride;
    const Matrix<T> pixels{line, end - begin, fromStride, {fromStride, 1}};
    const Matrix<T> whole{line, 1, (end - begin) * fromStride, {0, 1}};
    copyMatrix(fromStride == toStride ? whole : pixels, to + begin * toStride, toStride);
  }
  std::fill(to + end * toStride, to + extent * toStride, T{0});
}

template const float* Bands::source(int64_t, const float*, float*) const;
template const double* Bands::source(int64_t, const double*, double*) const;

Range Bands::sourceRange(int64_t band) const {
  const Range images = images_[band / slices_.count()];
  const Range slices = slices_[band % slices_.count()];
  const Axis& axis = axes_[0];
  const int64_t first = slices.begin * axis.stride + axis.first;
  const int64_t begin = std::clamp<int64_t>(first, 0, axis.source);
  const int64_t end = std::clamp(first + axis.extent(slices.size), begin, axis.source);
  return {images.begin * sourceStrides_[0] + begin * sourceStrides_[1],
          (images.size - 1) * sourceStrides_[0] + (end - begin) * sourceStrides_[1]};
}

Range Bands::target(int64_t band) const {
  const Range images = images_[band / slices_.count()];
  const Range slices = slices_[band % slices_.count()];
  const int64_t period = std::ssize(axes_[0].phases);
  const int64_t begin = slices.begin * period * targetStrides_[1];
  const int64_t end = std::min(slices.end() * period, axes_[0].target) * targetStrides_[1];
  return {images.begin * targetStrides_[0] + begin,
          (images.size - 1) * targetStrides_[0] + end - begin};
}

int64_t Bands::pixels(int64_t band, const Phase& phase) const {
  return std::ranges::lower_bound(phase.targets, target(band).size) - phase.targets.begin();
}

}  // namespace regrad::kernels::convolution
