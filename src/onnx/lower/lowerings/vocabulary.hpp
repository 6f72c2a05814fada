#pragma once

#include "onnx/lower/lowerings/elements.hpp"

namespace regrad::onnx {

/// The int64 position of each element of `x` in the vector `keys`, the last where it is there
/// twice, and -1 where it is not. Both hold strings, or both numbers. NaN finds NaN.
Value positionsIn(const Tensor& keys, Value x);

/// The value of each element's key, or the single element of `otherwise`.
Value lookUp(Value x, const Tensor& keys, const Tensor& values, const Tensor& otherwise);

}  // namespace regrad::onnx
