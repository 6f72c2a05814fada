#pragma once

#include <cstdint>

// Copies that put an operand in the order in which the micro-kernel reads it.

namespace regrad::kernels::gemm {

/// Of the two strides, one is 1 or belongs to an axis of size 1.
struct Strides {
  int64_t row;
  int64_t column;

  int64_t operator()(int64_t i, int64_t j) const { return i * row + j * column; }
  Strides transposed() const { return {column, row}; }
};

struct Matrix {
  const float* data;
  int64_t rows;
  int64_t columns;
  Strides strides;
};

/// to[i * rowStride + j] = from(i, j)
void copyMatrix(const Matrix& from, float* to, int64_t rowStride);

/// Writes panels of TileShape::columns, `panelStride` apart, and fills the last with zeros.
void packPanels(const Matrix& from, float* to, int64_t panelStride);

/// to[i] = the sum of parts[p * partStride + i] over p < partCount, in that order, for i < count.
void sumParts(const float* parts, int64_t partCount, int64_t partStride, float* to, int64_t count);

}  // namespace regrad::kernels::gemm
