#pragma once

#include "base/window.hpp"
#include "ir/graph.hpp"

// Convolution and pooling, on channels-last tensors: [batch, spatial..., channels].

namespace regrad::ops {

/// A Window (see there) whose sizes may be dynamic.
struct Sliding {
  Shape input;
  Shape output;
  Shape taps;
  Shape padBefore;
  Ints strides;
  Ints dilations;
};

extern const Primitive kConv;            ///< (x, filter)
extern const Primitive kConvInputGrad;   ///< (dy, filter)
extern const Primitive kConvFilterGrad;  ///< (x, dy)
extern const Primitive kMaxPool;         ///< (x) -> (y, positions)
extern const Primitive kMaxPoolGrad;     ///< (dy, positions)
extern const Primitive kSumPool;
extern const Primitive kSumPoolGrad;

/// The filter is [taps..., input channels / groups, output channels].
Value conv(Value x, Value filter, const Sliding& window, int64_t groups);
/// Also known as transposed convolution: from `window.output` back to `window.input`.
Value convInputGrad(Value dy, Value filter, const Sliding& window, int64_t groups);
Value convFilterGrad(Value x, Value dy, const Sliding& window, int64_t groups);

struct Maxima {
  Value values;
  /// int32: the row-major index of each window's first maximum, among the spatial positions of x.
  Value positions;
};
Maxima maxPool(Value x, const Sliding& window);
Value sumPool(Value x, const Sliding& window);
Value sumPoolGrad(Value dy, const Sliding& window);

/// Of a node of any of the ops above.
Sliding slidingOf(const Node& node);
Window windowOf(const Node& node);
/// Whether every window is known to hold an element, so that each maximum is one of them.
bool hasNoEmptyWindow(const Node& pool);
/// Of a node of the three convolutions.
ConvShape convShapeOf(const Node& node);

}  // namespace regrad::ops
