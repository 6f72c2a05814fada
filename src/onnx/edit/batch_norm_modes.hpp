#pragma once

#include <map>
#include <memory>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// The model in which each BatchNormalization, known by its first output, uses the statistics of
/// its batch or else its running ones. It is for lowering, and is not fit to be saved.
std::shared_ptr<const File> withBatchNormModes(const File& file,
                                               const std::map<std::string, bool>& usesBatch);

}  // namespace regrad::onnx
