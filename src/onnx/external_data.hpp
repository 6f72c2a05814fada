#pragma once

#include <filesystem>
#include <optional>

#include "onnx/message.hpp"

// In memory every tensor has its data in its own message; other files exist only at these two ends.

namespace regrad::onnx {

/// The model, with the raw data of each external tensor pointing into the file that holds it.
/// `folder` is that of the model's file, if it has one.
Message attachExternalData(Message model, const std::optional<std::filesystem::path>& folder);

/// Writes the model to `path`, and its large tensors to `path`.data. Whenever it fails or is
/// killed, `path` is the earlier model or the new one, each with its own data.
void saveWithExternalData(const Message& model, const std::filesystem::path& path);
/// Writes the model as it is.
void saveWhole(const Message& model, const std::filesystem::path& path);

/// The most bytes that protobuf's readers take.
constexpr size_t kProtobufLimit = INT32_MAX;

}  // namespace regrad::onnx
