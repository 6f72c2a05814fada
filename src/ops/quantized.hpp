#pragma once

#include "ir/graph.hpp"

// Quantised numbers, which are called codes here, and the gradients that pass through them.

namespace regrad::ops {

extern const Primitive kStraightThrough;  ///< (exact, surrogate)
/// (x, codes, scales, zeros?); "bits", "transposed", "rounds". See packedMatmul.
extern const Primitive kPackedMatmul;

/// `exact`, with the gradient of the floating `surrogate`, which is never computed for its own
/// sake. Where `exact` holds codes, `realCodes` hands the surrogate on.
Value straightThrough(Value exact, Value surrogate);
/// `codes` cast to the floating `dtype`. Those that were quantised in this graph keep the gradient
/// of what they were made from.
Value realCodes(Value codes, DType dtype);

/// The uint8 numbers of `bits` (2, 4 or 8) that the bytes on the last axis hold, lowest first.
Value unpackBits(Value bytes, int64_t bits);

/// A matrix w[n, blocks x size] = (code - zero) x scale, with a scale and a zero for each block.
struct PackedMatrix {
  Value codes;   ///< uint8 [n, blocks, size x bits / 8]
  Value scales;  ///< floating [n, blocks]
  /// Like `scales`, or uint8 [n, ceil(blocks x bits / 8)] packed like the codes. Without it, each
  /// zero is 2^(bits - 1).
  Value zeros;
  int64_t bits;
  bool roundsInput = false;  ///< whether `packedMatmul` may round x to 8 bits
};

/// The one whose parts are the inputs of `node` from `first` on.
PackedMatrix packedMatrixOf(const Node& node, size_t first);
Dim blockSizeOf(const PackedMatrix& w);
Dim widthOf(const PackedMatrix& w);
/// The matrix, in the type of its scales.
Value unpacked(const PackedMatrix& w);
/// From the gradient of that, those of its codes (none), its scales and any zeros.
Values gradientsOfParts(const PackedMatrix& w, Value dw);

/// x[..., blocks x size] times the transpose of `w`, in the type of the scales, which stays packed.
/// The gradient is the same op without "transposed": g[..., n] times `w`.
Value packedMatmul(Value x, const PackedMatrix& w);

}  // namespace regrad::ops
