#pragma once

#include <memory>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// The model with one initializer of its main graph for each parameter that it was exported from,
/// as far as the file proves them; null where it is so already. It computes the same.
/// Without `tiesEmbeddings`, an embedding and the layer that has its values stay two.
std::shared_ptr<const File> withSourceParameters(const File& file, bool tiesEmbeddings = true);

}  // namespace regrad::onnx
