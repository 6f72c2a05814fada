#pragma once

#include "base/ints.hpp"
#include "base/kernel.hpp"

namespace regrad::kernels {

/// A product of x[rows, ...] with the matrix w[n, blocks x blockSize] that ops::PackedMatrix
/// describes, in float32. Nothing is empty.
struct PackedShape {
  enum class Zeros { middle, packed, real };

  int64_t rows;
  int64_t n;
  int64_t blocks;
  int64_t blockSize;  ///< a power of two, at least 16
  int bits;           ///< 2, 4 or 8
  Zeros zeros;
  bool transposed;  ///< x times the transpose of w, and else x times w

  int64_t depth() const { return blocks * blockSize; }
  /// Of a row of the codes, and of the zeros.
  int64_t rowBytes() const { return depth() * bits / 8; }
  int64_t zeroBytes() const {
    return zeros == Zeros::real ? 4 * blocks : ceilDiv(blocks * bits, 8);
  }
};

/// (x, codes, scales, zeros unless they are in the middle) -> y. At most a panel of `w` is unpacked
/// at a time.
Kernel packedMatmul(const PackedShape& shape, int threads);

}  // namespace regrad::kernels
