#pragma once

#include "kernels/matmul.hpp"

namespace regrad::kernels {

/// int32 c[m, n] = (a[m, k] - aZero) (b[k, n] - bZero), of dense 8-bit integers. Nothing is empty.
struct ByteMatmulShape {
  int64_t m;
  int64_t n;
  int64_t k;
  bool aIsSigned;
  bool bIsSigned;
  bool zeroPerColumn;  ///< bZero has n elements, and else one, as aZero has
};

/// Whether this CPU has the instructions that the two kernels need: AVX-512 VNNI.
bool hasByteMatmul();

/// (a, b, aZero, bZero) -> c
Kernel byteMatmul(const ByteMatmulShape& shape);
Prepacked prepackedByteMatmul(const ByteMatmulShape& shape);

}  // namespace regrad::kernels
