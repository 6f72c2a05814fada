#pragma once

#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {

/// `concat`, where a part of no length may have any shape, as in ONNX Runtime: a cache often starts
/// as [0, 0, 0].
Value joinParts(Values parts, int64_t axis);

}  // namespace regrad::onnx
