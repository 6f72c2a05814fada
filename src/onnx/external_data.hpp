#pragma once

#include <filesystem>
#include <optional>

#include "onnx/message.hpp"

// In memory every tensor has its data in its own message; other files exist only at these two ends.

namespace regrad::onnx {

/// The model, with the raw data of each external tensor pointing into the file that holds it.
/// `folder` is that of the model's file, if it has one.
Message attachExternalData(Message model, const std::optional<std::filesystem::path>& folder);

/// Writes the large tensors to `data`, and returns the model that refers to them at `location`.
Message detachExternalData(Message model, FileWriter& data, const std::string& location);

}  // namespace regrad::onnx
