#pragma once

#include "regrad/tensor.hpp"

namespace regrad::onnx {

/// A copy, of any type.
Tensor transposedMatrix(const Tensor& matrix);

}  // namespace regrad::onnx
