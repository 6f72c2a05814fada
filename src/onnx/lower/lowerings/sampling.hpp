#pragma once

#include "onnx/lower/lowerings/common.hpp"

// Reading images between their pixels.

namespace regrad::onnx {

/// One of the pixels that each point reads along an axis.
struct Tap {
  Value position;  ///< a whole number, of any type
  Value weight{};  ///< absent for 1
  Value counts{};  ///< where it is false the tap reads 0, as it does outside the image
};
using Taps = std::vector<Tap>;

Taps linearTaps(Value coordinate);

/// For images `x` [N, C, spatial...], the weighted pixels that the taps of all spatial axes meet
/// at, joined by `combine`. `image` gives the int64 number of the image of each point; it and the
/// taps broadcast to the shape of the points. The result is [points..., C].
Value sample(Value x, Value image, const std::vector<Taps>& axes, Scalar combine = Scalar::add);

}  // namespace regrad::onnx
