#pragma once

#include "ir/graph.hpp"

// Resampling, as ONNX's Resize and Upsample define it. Both work one axis at a time, by gathers
// whose indices the graph computes, so the gradient reads the same elements as the result did.

namespace regrad::ops {

extern const Primitive kResize;    ///< (x, scales, region); dims: the shape; a Resampling
extern const Primitive kUpsample;  ///< (x, scales); dims: the shape; "axes", "linear"

struct Resampling {
  enum class Filter { nearest, linear, cubic };
  /// How a position in the result maps to one in the input.
  enum class Coordinates {
    halfPixel,
    halfPixelSymmetric,
    pytorchHalfPixel,
    alignCorners,
    asymmetric,
    halfPixelForNearest,
    cropAndResize,
  };
  /// How the nearest filter rounds. The last rounds down when enlarging, and else up.
  enum class Rounding { halfDown, halfUp, down, up, byScale };

  Ints axes;  ///< those that are resampled
  Filter filter = Filter::nearest;
  Coordinates coordinates = Coordinates::halfPixel;
  Rounding rounding = Rounding::halfDown;
  double cubicCoefficient = -0.75;
  /// Stretches the filter when shrinking. The scales must then be known.
  bool antialias = false;
  /// Gives the taps outside the input no weight, where otherwise they repeat its edge.
  bool excludeOutside = false;
  /// What cropAndResize gives outside the input.
  double fill = 0;
};

/// floor(size x scale), multiplied in float32 as other runtimes do: 10 x 0.7f is 7.
Dim scaledSize(Dim size, Value scale);

/// `scales` is float32, with an element for each of `how.axes`. For cropAndResize, `region` is
/// float32 [2, axes]: where the crop starts and ends, as fractions of each axis.
Value resize(Value x, const Shape& shape, Value scales, const Resampling& how, Value region = {});
Resampling resamplingOf(const Node& resize);

/// `scales` is float32, with an element for each of `axes`.
Value upsample(Value x, const Ints& axes, Value scales, bool linear);
/// The Resize that equals an Upsample: its coordinates are asymmetric, and it rounds down.
Value upsampleAsResize(const Node& upsample);

}  // namespace regrad::ops
