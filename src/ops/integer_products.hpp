#pragma once

#include "ops/windows.hpp"

// float32 holds every integer up to 2^24. So a product of 8-bit codes is exact on the float32
// kernels, whatever order they add in, if it is cut into pieces whose sums cannot pass that. The
// pieces are added in int32.

namespace regrad::ops {

// Both have a "dtype". In int32 the result is exact, and in float32 it may be rounded.

/// (a[..., k], b[k, n], a's zero[], b's zero[] or [n]) -> [..., n]
extern const Primitive kByteMatmul;
/// (x, w[n, channels / groups, taps...], and zeros likewise), with the parameters of kConv
extern const Primitive kByteConv;

/// Codes, and the one that stands for 0. That may be absent, and else broadcasts to them.
struct Codes {
  Value values;
  Value zero;

  /// values - zero, in float32
  Value centred() const;
};

/// The product of centred 8-bit integers, exact, in int32.
Value integerMatmul(const Codes& a, const Codes& b);

/// That product as one node, where it has the form of a layer's, and else nothing.
Value byteMatmul(const Codes& a, const Codes& b, DType dtype);
/// `x` is channels-last, and has one zero. `w` is as kByteConv takes it.
Value byteConv(const Codes& x, const Codes& w, const Sliding& window, int64_t groups, DType dtype);

}  // namespace regrad::ops
