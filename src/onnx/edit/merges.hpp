#pragma once

#include <memory>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// Exporters store tensors of equal values once, and fresh biases and scales are all equal. This is
/// the model with a tensor for each parameter again; null where it is so already.
std::shared_ptr<const File> withMergesParted(const File& file);

}  // namespace regrad::onnx
