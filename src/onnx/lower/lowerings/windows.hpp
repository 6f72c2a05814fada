#pragma once

#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {

struct PaddedWindow : Sliding {
  Shape padded;  ///< the input's sizes with the padding at both ends
};

/// `size`, which must be 0 or at least `least`, the span of `what`. A dynamic one is checked for
/// each feed, if the result is used.
Dim requireFits(Dim size, Dim least, const std::string& what);

/// A kernel of `taps` on the spatial sizes `input`, with the node's strides, dilations and padding.
PaddedWindow slidingOver(const OnnxNode& node, const Shape& input, const Shape& taps);

/// The weights [a, b, taps...] of a convolution, as the filter [taps..., b, a].
Value convFilterOf(const OnnxNode& node);

}  // namespace regrad::onnx
