#pragma once

#include "kernels/gemm/matrix.hpp"
#include "kernels/gemm/microkernel.hpp"

// A pair is two terms of a sum, rounded to bfloat16, in the 32 bits of one float. A product of
// matrices of pairs has half the depth, and is otherwise laid out and cut like one of floats.
// A zero completes an odd number of terms. Without AVX-512 BF16, all of it is emulated.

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

/// `multiply`, for a processor that lacks the instruction.
void multiplyPairsByEmulation(const Block<float>& block);

}  // namespace regrad::kernels::gemm
