#pragma once

#include "kernels/packed_rows.hpp"
#include "kernels/rounded_matmul.hpp"

// With x = code x step and w = (code - zero) x scale, a block adds to y
//   scale x step x (the dot product of the codes) - scale x zero x (the sum of x).
// An 8-bit code of w is two digits of 4 bits, so that no dot product saturates.

namespace regrad::kernels {

/// The memory of one run of `roundedMatmul`.
struct RoundedOperands : PackedParts {
  RoundedOperands(const PackedShape& shape, const Call& call)
      : PackedParts(shape, call, 3),
        x(call.in<int8_t>(0)),
        steps(call.in(1)),
        sums(call.in(2)),
        y(call.out(0)) {}

  const int8_t* x;
  const float *steps, *sums;
  float* y;
};

/// For a few rows of x, where memory sets the pace. A vector lies along a row of w, whose
/// blocks must have at least 8 bytes.
Kernel roundedByRows(const PackedShape& shape);

}  // namespace regrad::kernels
