#pragma once

#include "windows.cuh"

// Convolutions with a group for each channel, `n` channels at a time.

template <int n, class T>
void addProducts(Pack<T, n> a, Pack<T, n> b, Wide<T>* sums) {
#pragma unroll
  for (int j = 0; j < n; ++j) sums[j] = fma(wide(a.at[j]), wide(b.at[j]), sums[j]);
}

/// `backward`, it is the gradient of the input.
template <int n, bool backward, class T, int rank>
void depthwise(const T* x, const T* filter, T* y, i64 count, i64 channels, Window<rank> w) {
  if (threadNumber() * n >= count) return;
  const Stencil<n, backward, rank> stencil(w, channels);
  stencil.addUp(y, [&](i64 tap, i64, i64 at, Wide<T>* sums) {
    addProducts(packAt<n>(x + at), packAt<n>(filter + tap * channels + stencil.channel), sums);
  });
}

/// The outputs are cut into `stretches` of up to `length` along their last axis. A lane takes one,
/// and its team makes a pack of one of the `parts`, which add up to the gradient.
template <int n, class T, int rank>
void depthwise_filter_grad(const T* x, const T* dy, Wide<T>* parts, i64 count, i64 channels,
                           Window<rank> w, i64 stretches, i64 length, i64 lanes) {
  constexpr int last = rank - 1;
  const Team team(lanes, true);
  const i64 place = team.item * n, channel = place % channels, tap = place / channels % w.tapCount;
  const i64 stretch = place / channels / w.tapCount * lanes + team.lane;
  const i64 across = (w.output.at[last] + length - 1) / length, line = stretch / across;
  bool isInside = place < count && stretch < stretches;

  i64 sample = line, taps = tap / w.taps.at[last], from = 0, scale = w.input.at[last];
#pragma unroll
  for (int axis = last - 1; axis >= 0; --axis) {
    const i64 at = sample % w.output.at[axis] * w.strides.at[axis] +
                   taps % w.taps.at[axis] * w.dilations.at[axis] - w.padBefore.at[axis];
    isInside &= at >= 0 && at < w.input.at[axis];
    from += at * scale;
    scale *= w.input.at[axis];
    sample /= w.output.at[axis];
    taps /= w.taps.at[axis];
  }
  const i64 step = w.strides.at[last], shift = tap % w.taps.at[last] * w.dilations.at[last] - w.padBefore.at[last];
  const i64 room = w.input.at[last] - shift, start = (stretch - line * across) * length;
  const i64 first = op_max(start, shift < 0 ? w.quotient(step - 1 - shift, step) : 0);
  const i64 end = op_min(op_min(start + length, w.output.at[last]),
                         isInside && room > 0 ? w.quotient(room + step - 1, step) : 0);
  x += (sample * w.inputs + from + shift) * channels + channel;
  dy += line * w.output.at[last] * channels + channel;
  auto sums = filled<n>(Wide<T>(0));
#pragma unroll 4
  for (i64 i = first; i < end; ++i) {
    addProducts(packAt<n>(x + i * step * channels), packAt<n>(dy + i * channels), sums.at);
  }
  sums = team.foldPacks(sums, [](Wide<T> a, Wide<T> b) { return a + b; });
  if (place < count && team.lane == 0) storePack<n>(parts + place, [&](int j) { return sums.at[j]; });
}
