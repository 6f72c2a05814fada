#pragma once

#include "products.cuh"

// Convolution and pooling on channels-last tensors. base/window.hpp defines the window.

template <int rank>
struct Window {
  i64 inputs, outputs, tapCount;  ///< the products of the lists
  List<rank> input, output, taps, strides, dilations, padBefore;

  /// The input position that `tap` of output position `to` reads, or -1.
  i64 source(i64 to, i64 tap) const {
    i64 from = 0, scale = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      const i64 at = to % output.at[axis] * strides.at[axis] +
                     tap % taps.at[axis] * dilations.at[axis] - padBefore.at[axis];
      if (at < 0 || at >= input.at[axis]) return -1;
      from += at * scale;
      scale *= input.at[axis];
      to /= output.at[axis];
      tap /= taps.at[axis];
    }
    return from;
  }

  /// The output position whose `tap` reads input position `from`, or -1.
  i64 target(i64 from, i64 tap) const {
    i64 to = 0, scale = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      const i64 reach =
          from % input.at[axis] + padBefore.at[axis] - tap % taps.at[axis] * dilations.at[axis];
      const i64 at = reach / strides.at[axis];
      if (reach < 0 || at * strides.at[axis] != reach || at >= output.at[axis]) return -1;
      to += at * scale;
      scale *= output.at[axis];
      from /= input.at[axis];
      tap /= taps.at[axis];
    }
    return to;
  }
};

/// Each group is a matrix product. A pixel is a sample and a position in it.
template <int rank>
struct Convolution {
  i64 batch, groups, in, out;  ///< the channels of one group
  Window<rank> window;

  i64 inX(i64 pixel, i64 group, i64 i) const { return (pixel * groups + group) * in + i; }
  i64 inY(i64 pixel, i64 group, i64 o) const { return (pixel * groups + group) * out + o; }
  /// `term` is a tap and an input channel.
  i64 inFilter(i64 term, i64 group, i64 o) const { return (term * groups + group) * out + o; }

  /// What output `pixel` multiplies by the filter's `term`.
  template <class T>
  Wide<T> patch(const T* x, i64 group, i64 pixel, i64 term) const {
    const i64 from = window.source(pixel % window.outputs, term / in);
    if (from < 0) return 0;
    return wide(x[inX(pixel / window.outputs * window.inputs + from, group, term % in)]);
  }
};

template <class T, int rank>
void conv(const T* x, const T* filter, T* y, Convolution<rank> c) {
  contract<Wide<T>>(
      c.batch * c.window.outputs, c.out, c.window.tapCount * c.in,
      [&](i64 group, i64 pixel, i64 term) { return c.patch(x, group, pixel, term); },
      [&](i64 group, i64 term, i64 o) { return wide(filter[c.inFilter(term, group, o)]); },
      [&](i64 group, i64 pixel, i64 o, Wide<T> sum) { y[c.inY(pixel, group, o)] = as<T>(sum); });
}

template <class T, int rank>
void conv_input_grad(const T* dy, const T* filter, T* dx, Convolution<rank> c) {
  const Window<rank>& w = c.window;
  contract<Wide<T>>(
      c.batch * w.inputs, c.in, w.tapCount * c.out,
      [&](i64 group, i64 pixel, i64 j) {
        const i64 to = w.target(pixel % w.inputs, j / c.out);
        return to < 0 ? Wide<T>(0) : wide(dy[c.inY(pixel / w.inputs * w.outputs + to, group, j % c.out)]);
      },
      [&](i64 group, i64 j, i64 i) {
        return wide(filter[c.inFilter(j / c.out * c.in + i, group, j % c.out)]);
      },
      [&](i64 group, i64 pixel, i64 i, Wide<T> sum) { dx[c.inX(pixel, group, i)] = as<T>(sum); });
}

template <class T, int rank>
void conv_filter_grad(const T* x, const T* dy, T* dw, Convolution<rank> c) {
  contract<Wide<T>>(
      c.window.tapCount * c.in, c.out, c.batch * c.window.outputs,
      [&](i64 group, i64 term, i64 pixel) { return c.patch(x, group, pixel, term); },
      [&](i64 group, i64 pixel, i64 o) { return wide(dy[c.inY(pixel, group, o)]); },
      [&](i64 group, i64 term, i64 o, Wide<T> sum) { dw[c.inFilter(term, group, o)] = as<T>(sum); });
}

/// Calls visit(element of the operand, its position) for each tap of this thread's result.
template <bool backward, int rank, class Visit>
void eachTap(const Window<rank>& w, i64 channels, Visit visit) {
  const i64 pixel = threadNumber() / channels, channel = threadNumber() % channels;
  const i64 own = backward ? w.inputs : w.outputs, other = backward ? w.outputs : w.inputs;
  for (i64 tap = 0; tap < w.tapCount; ++tap) {
    const i64 position = backward ? w.target(pixel % own, tap) : w.source(pixel % own, tap);
    if (position >= 0) visit((pixel / own * other + position) * channels + channel, position);
  }
}

template <bool backward, class T, int rank>
void sum_pool(const T* x, T* y, i64 count, i64 channels, Window<rank> w) {
  if (threadNumber() >= count) return;
  Wide<T> sum = 0;
  eachTap<backward>(w, channels, [&](i64 i, i64) { sum = op_add(sum, wide(x[i])); });
  y[threadNumber()] = as<T>(sum);
}

template <class T, int rank>
void max_pool(const T* x, T* y, i32* positions, i64 count, i64 channels, Window<rank> w) {
  if (threadNumber() >= count) return;
  T best = as<T>(-infinity());
  i64 where = -1;
  eachTap<false>(w, channels, [&](i64 i, i64 position) {
    if (where >= 0 && (wide(x[i]) <= wide(best) || wide(best) != wide(best))) return;
    best = x[i];
    where = position;
  });
  y[threadNumber()] = best;
  positions[threadNumber()] = op_max(where, i64(0));
}
