#pragma once

#include <memory>

#include "onnx/format/file.hpp"

// Each edit makes a new File, which shares all that is unchanged with the old one.

namespace regrad::onnx {

/// The model with these initializers replaced, and with BatchNormalization and Dropout in
/// inference mode, unless the feed controls that. It holds on to the tensors, and does not copy
/// them.
std::shared_ptr<const File> forInference(const File& file, const Tensors& weights);

/// The file's metadata_props.
std::map<std::string, std::string> metadataOf(const File& file);
/// An empty value removes its entry.
std::shared_ptr<const File> withMetadata(const File& file,
                                         const std::map<std::string, std::string>& entries);

}  // namespace regrad::onnx
