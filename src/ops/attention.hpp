#pragma once

#include "ir/graph.hpp"

// softmax(scale q k' + mask) v for each head. The gradient computes the weights again, so memory is
// linear in the length, and there are no saved statistics to spoil a second derivative.

namespace regrad::ops {

/// (q, k, v, mask) -> y; "scale", "safe". All are [batch, length, heads, width] but the mask, which
/// stretches to [batch, heads, queries, keys]. With "safe", weights that are NaN count as 0.
/// With "group", so many adjacent heads share one of k and v, though not of dk and dv. That form is
/// made last, for a kernel, and has neither a definition nor a gradient.
extern const Primitive kAttention;
extern const Primitive kAttentionGrad;  ///< (q, k, v, mask, dy) -> (dq, dk, dv)

/// Here the operands and the result are [batch, heads, length, width].
Value fusedAttention(Value q, Value k, Value v, Value mask, double scale, bool safe);

}  // namespace regrad::ops
