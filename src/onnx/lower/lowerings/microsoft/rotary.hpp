#pragma once

#include "onnx/lower/lowerings/attention.hpp"

namespace regrad::onnx {

/// `rotated`, by rows of two tables. `positions` are [batch, length], or one number for the first
/// token.
Value rotatedAt(Value x, Value positions, Value cosines, Value sines, Dim pairs, bool interleaved);

}  // namespace regrad::onnx
