#pragma once

#include "ops/quantized.hpp"

// A product with a packed matrix, in integers: the other operand is rounded to 8 bits, in the same
// blocks. These ops come after differentiation, so the gradient passes straight through.

namespace regrad::ops {

/// (x[..., blocks x size]) -> (int8 codes like x, steps[..., blocks], sums[..., blocks]); "size".
/// A step takes the greatest magnitude of its block to 127. The sums are those of code x step.
extern const Primitive kRoundBlocks;
/// (those three, and the parts of a PackedMatrix); "bits"
extern const Primitive kRoundedMatmul;

/// packedMatmul of the rounded float32 `x`.
Value roundedMatmul(Value x, const PackedMatrix& w);

}  // namespace regrad::ops
