#pragma once

#include <optional>

#include "ir/graph.hpp"

// softmax(scale q k' + mask) v for each head. The gradient computes the weights again, so memory is
// linear in the length, and there are no saved statistics to spoil a second derivative.

namespace regrad::ops {

/// (scores, mask) of one rank: the softmax of their sum on the last axis, but zeros for a row whose
/// mask is -infinity throughout.
extern const Primitive kMaskedSoftmax;
Value maskedSoftmax(Value scores, Value mask);

/// The rows of attention whose weights count as 0, where a softmax gives NaN.
enum class Void : int64_t { none, masked, anyNan };

/// (q, k, v, mask) -> y; "scale", "safe". All are [batch, length, heads, width] but the mask, which
/// stretches to [batch, heads, queries, keys], and may be float32 where they have 16 bits. "safe"
/// is a Void.
///
/// Two forms are made last, for a kernel, and have neither a definition nor a gradient. With
/// "group", so many adjacent heads share one of k and v, though not of dk and dv. With "cuts", a
/// last input gives each query so many int64 positions, [batch, heads, queries, cuts], and a key
/// takes its mask from the row whose number has bit i set if the key lies before position i.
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
Value fusedAttention(Value q, Value k, Value v, Value mask, double scale, Void safe,
                     const std::optional<WeightDropout>& dropout, bool mayRound);

}  // namespace regrad::ops
