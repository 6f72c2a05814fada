#pragma once

#include <string>

#include "base/dtype.hpp"
#include "base/ints.hpp"
#include "base/kernel.hpp"
#include "kernels/epilogue.hpp"

namespace regrad::kernels {

/// c[batch..., m, n] = a[batch..., m, k] b[batch..., k, n], in float32 or float64.
/// Each list of strides is in elements, with one entry for each batch axis and then the two of the
/// matrix. In each matrix one of those two is 1. A batch stride of `a` or `b` may be 0.
struct MatmulShape {
  Ints batch;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Ints aStrides;
  Ints bStrides;
  Ints cStrides;
  Epilogue epilogue{};    ///< for a dense c
  bool bfloat16 = false;  ///< rounds a and b to that type; see `hasBfloat16Products`
  /// With float64, a and c have that type too. A 16-bit float takes no epilogue.
  DType bType = DType::float32;
  bool accumulates = false;  ///< adds the product to c
};

/// A kernel whose input 1 never changes, and so is packed once ahead of all runs.
struct Prepacked {
  Kernel pack;         ///< (operand) -> packed
  size_t packedBytes;  ///< of memory aligned to kAlignment
  std::string format;  ///< kernels that give the same text for one operand can share its packing
  Kernel kernel;       ///< takes the packed memory as input 1
};

/// (a, b) -> c
Kernel matmul(const MatmulShape& shape, int threads);
/// The same bits as `matmul`, for a shape with no batch axes.
Prepacked prepackedMatmul(const MatmulShape& shape, int threads);

}  // namespace regrad::kernels
