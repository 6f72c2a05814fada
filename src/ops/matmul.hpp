#pragma once

#include "ir/graph.hpp"

namespace regrad::ops {

/// a[batch..., m, k] by b[batch..., k, n], or by one matrix b[k, n].
extern const Primitive kMatmul;

/// The attribute of a float32 product or convolution whose operands a kernel may round to bfloat16.
/// Gradients inherit it.
constexpr std::string_view kMayRound = "bfloat16";
/// The attribute of a cast to bfloat16 whose result must be stored, in place of its operand.
constexpr std::string_view kHeld = "held";

/// NumPy's matmul: batch axes broadcast, and either operand may be a vector.
Value matmul(Value a, Value b);

}  // namespace regrad::ops
