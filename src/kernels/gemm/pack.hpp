#pragma once

#include "kernels/gemm/matrix.hpp"

// Copies that put an operand in the order in which the micro-kernel reads it.

namespace regrad::kernels::gemm {

/// to[i * rowStride + j] = from(i, j)
template <class T>
void copyMatrix(const Matrix<T>& from, T* to, int64_t rowStride);

/// Writes panels of TileShape::columns, `panelStride` apart, and fills the last with zeros.
template <class T>
void packPanels(const Matrix<T>& from, T* to, int64_t panelStride);

/// to[i] = the sum of parts[p * partStride + i] over p < partCount, in that order, for i < count.
template <class T>
void sumParts(const T* parts, int64_t partCount, int64_t partStride, T* to, int64_t count);

}  // namespace regrad::kernels::gemm
