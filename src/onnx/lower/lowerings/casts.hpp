#pragma once

#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {

/// A cast to a narrow float that gives its greatest value for all that lies beyond.
Value saturatingCast(Value x, DType to);

}  // namespace regrad::onnx
