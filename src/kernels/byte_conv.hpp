#pragma once

#include "base/window.hpp"
#include "kernels/matmul.hpp"

namespace regrad::kernels {

/// The convolution of x - xZero by w - wZero, which are 8-bit integers, with exact sums. A product
/// of matrices is one with a single tap. There is one group, and nothing is empty.
struct ByteConvShape : ConvShape {
  /// Between the output channels of w, and between its input channels. Its taps are adjacent.
  int64_t outStride = 0, inStride = 0;
  bool xIsSigned = false, wIsSigned = false;
  bool zeroPerChannel = false;  ///< wZero has outChannels elements, and else one, as xZero has
  bool givesFloats = false;     ///< y is float32, and else int32
};

/// Whether the image, with its padding, is of a size that the kernels may copy.
bool fitsByteConv(const ConvShape& shape);

/// (x, w, xZero, wZero) -> y
Kernel byteConv(const ByteConvShape& shape, int threads);
Prepacked prepackedByteConv(const ByteConvShape& shape, int threads);

}  // namespace regrad::kernels
