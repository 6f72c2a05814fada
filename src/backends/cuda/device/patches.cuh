#pragma once

#include "windows.cuh"

// Between an image and its patches, [batch, outputs, taps, channels], `n` channels at a time.

template <int n, class T, int rank>
void cut_patches(const T* x, T* patches, i64 count, i64 channels, Window<rank> w) {
  const i64 place = threadNumber() * n, cell = place / channels, pixel = cell / w.tapCount;
  if (place >= count) return;
  const i64 sample = pixel / w.outputs, from = w.source(pixel - sample * w.outputs, cell - pixel * w.tapCount);
  x += (sample * w.inputs + from - cell) * channels + place;
  *(Pack<T, n>*)(patches + place) = from >= 0 ? packAt<n>(x) : filled<n>(T());
}

/// Adds up the elements that come from one pixel.
template <int n, class T, int rank>
void join_patches(const T* patches, T* x, i64 count, i64 channels, Window<rank> w) {
  if (threadNumber() * n >= count) return;
  const Spot<n, true, rank> spot(w, channels);
  spot.addUp(x, [&](i64 tap, i64 position, i64, Wide<T>* sums) {
    const i64 cell = (spot.sample * w.outputs + position) * w.tapCount + tap;
    const auto terms = packAt<n>(patches + cell * channels + spot.channel);
#pragma unroll
    for (int j = 0; j < n; ++j) sums[j] += wide(terms.at[j]);
  });
}
