#pragma once

#include "kernels/packed_matmul.hpp"

// The kernels of ops/rounded_products.hpp.

namespace regrad::kernels {

/// (x) -> (codes, steps, sums), for so many blocks of `size` floats, which is a multiple of 16.
Kernel roundBlocks(int64_t blocks, int64_t size);

/// (codes of x, steps, sums, codes of w, scales, zeros unless they are in the middle) -> y, for a
/// shape that is `transposed`. The matrix is read where it lies.
Kernel roundedMatmul(const PackedShape& shape, int threads);

}  // namespace regrad::kernels
