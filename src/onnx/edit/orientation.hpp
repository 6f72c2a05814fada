#pragma once

#include <set>
#include <string>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// The initializers that are read as [inputs, outputs] by every product that takes them. PyTorch
/// holds a layer's matrix as [outputs, inputs], and its exporters turn it for MatMul, not for Gemm.
std::set<std::string> turnedMatrices(const File& file);

}  // namespace regrad::onnx
