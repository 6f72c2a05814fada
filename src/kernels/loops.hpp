#pragma once

#include "base/dtype.hpp"
#include "base/kernel.hpp"
#include "base/scalar.hpp"
#include "kernels/strided.hpp"

// One element-wise function at a time, on the types that no tile holds.

namespace regrad::kernels {

/// Computes `count` dense results from operands whose elements are `strides` apart.
using Loop = void (*)(const void* const* operands, const int64_t* strides, void* result,
                      int64_t count);

/// Null where there is none. `operands` is the type of the last one.
Loop findLoop(Scalar function, DType operands, DType result);

/// (operands...) -> a dense result. `bytes` has the size of an element of each, the result last.
Kernel elementwise(Loop loop, const Strided& operands, const Ints& bytes);

}  // namespace regrad::kernels
