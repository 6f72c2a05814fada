#pragma once

#include "ir/graph.hpp"

namespace regrad::ops {

/// a[batch..., m, k] by b[batch..., k, n], or by one matrix b[k, n].
extern const Primitive kMatmul;

/// NumPy's matmul: batch axes broadcast, and either operand may be a vector.
Value matmul(Value a, Value b);

}  // namespace regrad::ops
