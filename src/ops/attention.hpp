#pragma once

#include <optional>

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

/// These two take the key, the ratio and the factor of a WeightDropout after the inputs above. Its
/// stream is the attribute "stream", and its shape their dims. They are ops of their own because
/// their samples and queries cannot be cut or joined: that would move the random numbers.
extern const Primitive kDropoutAttention;
extern const Primitive kDropoutAttentionGrad;

/// A weight becomes 0 where randomUniform(key, stream, shape) is below `ratio`, a float32 scalar.
/// The others are multiplied by the scalar `factor`.
struct WeightDropout {
  Value key;
  int64_t stream;
  Shape shape;  ///< stretches to [batch, heads, queries, keys]
  Value ratio, factor;
};

/// Here the operands and the result are [batch, heads, length, width].
Value fusedAttention(Value q, Value k, Value v, Value mask, double scale, bool safe,
                     const std::optional<WeightDropout>& dropout);

}  // namespace regrad::ops
