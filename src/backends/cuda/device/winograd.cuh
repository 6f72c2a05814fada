#pragma once

#include "scalars.cuh"

// The transforms of Winograd's F(4x4, 3x3). Each takes squares of an image, of that side, to 36
// planes, [36, squares, channels], or back. A thread has one channel of a square. `M::at` reads one
// of the matrices of kernels/conv, which the host writes into the kernel.

/// m x m', where m has `to` rows. Once unrolled, the tests for zero fold away.
template <int from, int to, class Matrix, class Load, class Store>
void transform(Matrix m, Load load, Store store) {
  float x[from][from], half[to][from];
#pragma unroll
  for (int k = 0; k < from * from; ++k) x[k / from][k % from] = load(k / from, k % from);
  const auto dot = [&](int row, auto term) {
    float sum = 0;
#pragma unroll
    for (int k = 0; k < from; ++k) {
      if (m(row, k) != 0) sum = fma(m(row, k), term(k), sum);
    }
    return sum;
  };
#pragma unroll
  for (int i = 0; i < to; ++i) {
#pragma unroll
    for (int j = 0; j < from; ++j) half[i][j] = dot(i, [&](int k) { return x[k][j]; });
#pragma unroll
    for (int j = 0; j < to; ++j) store(i, j, dot(j, [&](int k) { return half[i][k]; }));
  }
}

/// Squares start 4 apart, from `top` and `left`, which may lie outside the image. A filter is an
/// image of one square.
struct Squares {
  i64 batch, height, width, channels, down, across, top, left;
};

struct Square {
  explicit Square(Squares s) : height(s.height), width(s.width), channels(s.channels) {
    const i64 number = threadNumber() / s.channels, line = number / s.across, sample = line / s.down;
    top = (line - sample * s.down) * 4 + s.top;
    left = (number - line * s.across) * 4 + s.left;
    corner = ((sample * s.height + top) * s.width + left - number) * s.channels + threadNumber();
    plane = s.batch * s.down * s.across * s.channels;
  }

  bool has(int i, int j) const { return u64(top + i) < u64(height) && u64(left + j) < u64(width); }
  i64 inImage(int i, int j) const { return corner + (i * width + j) * channels; }
  i64 inPlanes(int i, int j) const { return (i * 6 + j) * plane + threadNumber(); }

  i64 height, width, channels, top, left, corner, plane;
};

template <class M, int side>
void to_planes(const float* image, float* planes, Squares squares) {
  const Square s(squares);
  if (threadNumber() >= s.plane) return;
  transform<side, 6>([](int i, int j) { return M::at(i, j); },
                     [&](int i, int j) { return s.has(i, j) ? image[s.inImage(i, j)] : 0.0f; },
                     [&](int i, int j, float value) { planes[s.inPlanes(i, j)] = value; });
}

template <class M, int side>
void from_planes(const float* planes, float* image, Squares squares) {
  const Square s(squares);
  if (threadNumber() >= s.plane) return;
  transform<6, side>([](int i, int j) { return M::at(j, i); },
                     [&](int i, int j) { return planes[s.inPlanes(i, j)]; },
                     [&](int i, int j, float value) {
                       if (s.has(i, j)) image[s.inImage(i, j)] = value;
                     });
}
