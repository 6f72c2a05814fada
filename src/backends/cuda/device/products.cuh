#pragma once

#include "scalars.cuh"

// Matrix products for when cuBLASLt or cuDNN has none to offer.

constexpr int kTile = 16;

template <class W>
W multiplyAdd(W a, W b, W c) {
  if constexpr (isReal<W>) return fma(a, b, c);
  else return op_add(op_mul(a, b), c);
}

/// store(member, row, column, the sum over i of left(member, row, i) right(member, i, column)).
/// A block makes one tile of one member of the batch.
template <class W, class Left, class Right, class Store>
void contract(i64 m, i64 n, i64 k, Left left, Right right, Store store) {
  __shared__ W a[kTile][kTile], b[kTile][kTile];
  const int y = threadIdx.x / kTile, x = threadIdx.x % kTile;
  const i64 across = (n + kTile - 1) / kTile, down = (m + kTile - 1) / kTile, block = blockIdx.x;
  const i64 column = block % across * kTile + x, row = block / across % down * kTile + y;
  const i64 member = block / across / down;
  const bool isInside = row < m && column < n;
  W sum = 0;
  for (i64 start = 0; start < k; start += kTile) {
    a[y][x] = row < m && start + x < k ? left(member, row, start + x) : W(0);
    b[y][x] = column < n && start + y < k ? right(member, start + y, column) : W(0);
    __syncthreads();
    W part = 0;
    for (int i = 0; isInside && i < kTile; ++i) part = multiplyAdd(a[y][i], b[i][x], part);
    sum = op_add(sum, part);
    __syncthreads();
  }
  if (isInside) store(member, row, column, sum);
}

struct Strides {
  i64 member, row, column;
  i64 operator()(i64 b, i64 i, i64 j) const { return b * member + i * row + j * column; }
};

/// c = a b + bias + residual. The last two may be null, and the residual lies like c.
template <class T>
void matmul(const T* a, const T* b, const T* bias, const T* residual, T* c, i64 m, i64 n, i64 k,
            Strides inA, Strides inB, Strides inC) {
  contract<Wide<T>>(
      m, n, k, [&](i64 member, i64 row, i64 i) { return wide(a[inA(member, row, i)]); },
      [&](i64 member, i64 i, i64 column) { return wide(b[inB(member, i, column)]); },
      [&](i64 member, i64 row, i64 column, Wide<T> sum) {
        const i64 at = inC(member, row, column);
        if (bias) sum = op_add(sum, wide(bias[column]));
        if (residual) sum = op_add(sum, wide(residual[at]));
        c[at] = as<T>(sum);
      });
}
