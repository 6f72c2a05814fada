#pragma once

#include <memory>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// With fixed shapes, PyTorch's dynamo exporter stores a class token once for each sample, and one
/// row of an embedding once for each position. This is the model that holds each once, and expands
/// it; null where there are none.
std::shared_ptr<const File> withRepeatsExpanded(const File& file);

}  // namespace regrad::onnx
