#pragma once

#include "onnx/file.hpp"

namespace regrad::onnx {

/// The types and shapes of tensors of the main graph: as the file declares them, or else as
/// lowering finds them. Where that needs a feed, the answer is float32 of unknown rank.
std::vector<TensorInfo> inferTensors(const File& file, const Names& names);

}  // namespace regrad::onnx
