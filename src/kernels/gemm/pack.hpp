#pragma once

#include "kernels/gemm/matrix.hpp"

// Copies that put an operand in the order in which the micro-kernel reads it.

namespace regrad::kernels::gemm {

/// to[i * rowStride + j] = from(i, j)
void copyMatrix(const Matrix& from, float* to, int64_t rowStride);

/// Writes panels of TileShape::columns, `panelStride` apart, and fills the last with zeros.
void packPanels(const Matrix& from, float* to, int64_t panelStride);

/// to[i] = the sum of parts[p * partStride + i] over p < partCount, in that order, for i < count.
void sumParts(const float* parts, int64_t partCount, int64_t partStride, float* to, int64_t count);

}  // namespace regrad::kernels::gemm
