#pragma once

#include "ir/graph.hpp"

// float32 holds every integer up to 2^24. So a product of 8-bit codes is exact on the float32
// kernels, whatever order they add in, if it is cut into pieces whose sums cannot pass that. The
// pieces are added in int32.

namespace regrad::ops {

/// (a[..., k], b[k, n], a's zero[], b's zero[] or [n]) -> int32[..., n]
extern const Primitive kByteMatmul;

/// Codes, and the one that stands for 0. That may be absent, and else broadcasts to them.
struct Codes {
  Value values;
  Value zero;

  /// values - zero, in float32
  Value centred() const;
};

/// The product of centred 8-bit integers, exact, in int32.
Value integerMatmul(const Codes& a, const Codes& b);

/// How many products of these 8-bit codes add up exactly: at least 258.
int64_t exactTerms(const Codes& a, const Codes& b);
/// The sum of piece(start, size) over near-equal pieces of [0, depth), each of at most `most`.
/// A dynamic depth is asked only for their number, so that most new sizes reuse the graph.
Value sumOfPieces(Dim depth, int64_t most, FunctionRef<Value(Dim, Dim)> piece);

}  // namespace regrad::ops
