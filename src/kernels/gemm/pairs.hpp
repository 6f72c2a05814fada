#pragma once

#include "kernels/gemm/matrix.hpp"

// A pair is two terms of a sum, rounded to bfloat16, in the 32 bits of one float. A product of
// matrices of pairs has half the depth, and is otherwise laid out and cut like one of floats.
// All of these need `hasBfloat16Products`. A zero completes an odd number of terms.

namespace regrad::kernels::gemm {

/// Pairs from[2 i] with from[2 i + 1], for `count` terms in all.
void pairNeighbours(const float* from, float* to, int64_t count);
/// Pairs first[i] with second[i], or with zero if `second` is null, for i < count.
void pairAcross(const float* first, const float* second, float* to, int64_t count);

/// Pairs the columns of a left operand. The copy is by rows, `stride` apart, if `from` has a
/// column stride of 1, and else by columns.
void pairColumns(const Matrix<float>& from, float* to, int64_t stride);
/// As `packPanels`, with the rows paired.
void packPairedPanels(const Matrix<float>& from, float* to, int64_t panelStride);

}  // namespace regrad::kernels::gemm
