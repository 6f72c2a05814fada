#pragma once

#include <cstdint>

namespace regrad::kernels::gemm {

struct Range {
  int64_t begin;
  int64_t size;

  int64_t end() const { return begin + size; }
};

/// Of the two strides, one is 1 or belongs to an axis of size 1.
struct Strides {
  int64_t row;
  int64_t column;

  int64_t operator()(int64_t i, int64_t j) const { return i * row + j * column; }
  Strides transposed() const { return {column, row}; }
};

template <class T>
struct Matrix {
  const T* data;
  int64_t rows;
  int64_t columns;
  Strides strides;

  Matrix part(Range down, Range across) const {
    return {data + strides(down.begin, across.begin), down.size, across.size, strides};
  }
  Matrix transposed() const { return {data, columns, rows, strides.transposed()}; }
};

}  // namespace regrad::kernels::gemm
