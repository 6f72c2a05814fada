#pragma once

#include "base/kernel.hpp"
#include "base/window.hpp"
#include "kernels/matmul.hpp"

// Convolution and its two gradients, on dense tensors with any number of spatial axes.

namespace regrad::kernels {

struct ConvOptions {
  int threads = 1;
  /// Allows Winograd's algorithm, which is then used where the shape alone says that it is faster.
  bool winograd = false;
  Epilogue epilogue{};  ///< not for the filter's gradient
  /// Allows rounding both operands to bfloat16 in the same way.
  bool bfloat16 = false;
  /// Or float64, which is chosen for its digits, and so has neither of those.
  DType dtype = DType::float32;
};

/// (x, filter) -> y
Kernel conv(const ConvShape& shape, const ConvOptions& options);
Prepacked prepackedConv(const ConvShape& shape, const ConvOptions& options);
/// (dy, filter) -> dx
Kernel convInputGrad(const ConvShape& shape, const ConvOptions& options);
Prepacked prepackedConvInputGrad(const ConvShape& shape, const ConvOptions& options);
/// (x, dy) -> dfilter
Kernel convFilterGrad(const ConvShape& shape, const ConvOptions& options);

}  // namespace regrad::kernels
