#pragma once

#include "products.cuh"
#include "windows.cuh"

// Any convolution, for when no library takes it.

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
