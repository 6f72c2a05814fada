#pragma once

#include "base/window.hpp"
#include "kernels/conv.hpp"
#include "kernels/conv/bands.hpp"
#include "kernels/matmul.hpp"
#include "kernels/real.hpp"

// The algorithms that conv.cpp chooses from. No tensor is empty.

namespace regrad::kernels::convolution {

inline bool isDepthwise(const ConvShape& shape) {
  return shape.groups > 1 && shape.inChannels == shape.groups && shape.outChannels == shape.groups;
}

/// Those of a direct convolution, which each gradient has as well.
inline double multiplyAdds(const ConvShape& shape) {
  const int64_t filter =
      product(shape.window.taps) * (shape.inChannels / shape.groups) * shape.outChannels;
  return static_cast<double>(shape.batch * product(shape.window.output)) *
         static_cast<double>(filter);
}

/// (x, filter) -> y, or backward (dy, filter) -> dx
Prepacked direct(const ConvShape& shape, Direction direction, const ConvOptions& options,
                 gemm::Terms terms = gemm::Terms::floats);
/// (x, dy) -> dfilter
Kernel directFilterGrad(const ConvShape& shape, const ConvOptions& options,
                        gemm::Terms terms = gemm::Terms::floats);

/// Whether the next two take a shape. With no direction, the filter's gradient.
bool gainsByPairs(const ConvShape& shape, std::optional<Direction> direction);
/// The direct algorithms in bfloat16.
Prepacked pairedDirect(const ConvShape& shape, Direction direction, const ConvOptions& options);
Kernel pairedFilterGrad(const ConvShape& shape, int threads);

/// The ungrouped input gradient in two steps, for few input channels. The first is the input
/// gradient of this shape, which takes the taps of the last axis for more channels.
ConvShape withTapsAsChannels(ConvShape shape);
/// Given the kernel of that, the whole: it adds up what the taps give to each pixel.
Kernel thenOverlapAdd(Kernel first, const ConvShape& shape, const ConvOptions& options);

/// Whether the next two take a shape: depthwise, over one or two axes, and along the last of them
/// with 3 or 5 adjacent taps and a stride of 1 or 2, or with 7 and a stride of 1.
bool slidesInRegisters(const ConvShape& shape);
Kernel depthwise(const ConvShape& shape, Direction direction, const ConvOptions& options);
Kernel depthwiseFilterGrad(const ConvShape& shape, const ConvOptions& options);

// For ungrouped 3x3 taps at a stride and dilation of 1.
Kernel winograd(const ConvShape& shape, Direction direction, const ConvOptions& options);
Prepacked prepackedWinograd(const ConvShape& shape, Direction direction,
                            const ConvOptions& options);
Kernel winogradFilterGrad(const ConvShape& shape, int threads);

}  // namespace regrad::kernels::convolution
