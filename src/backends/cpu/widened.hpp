#pragma once

#include "kernels/matmul.hpp"
#include "plan/plan.hpp"

// A float32 kernel runs a step of other types on float32 copies, which keep the operands' strides.

namespace regrad::backends {

/// The elements from the first of `value` to its last, where no stride is negative.
int64_t extentOf(Value value, const ops::Layout& layout);

/// Converts each operand of the type of the step's first input, but the right one of a matmul.
Kernel widened(Kernel kernel, const plan::Step& step);
/// The same, where input 1 is converted as it is packed.
kernels::Prepacked widened(kernels::Prepacked prepacked, const plan::Step& step);

}  // namespace regrad::backends
