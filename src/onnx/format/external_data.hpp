#pragma once

#include <filesystem>

#include "onnx/format/source_files.hpp"

// In memory every tensor has its data in its own message; other files exist only at these two ends.

namespace regrad::onnx {

/// The model, with the raw data of each external tensor pointing into the file that holds it.
/// `files` names the model's file, and gets the names of the others; it is null for bytes.
Message attachExternalData(Message model, SourceFiles* files);

/// Where `saveWithExternalData` puts the tensors.
std::filesystem::path dataPathOf(const std::filesystem::path& model);

/// Writes the model to `path`, and its large tensors to `path`.data. Whenever it fails, is killed,
/// or meets another save, `path` is one whole model with its own data.
void saveWithExternalData(const Message& model, const std::filesystem::path& path);
/// Writes the model as it is.
void saveWhole(const Message& model, const std::filesystem::path& path);

/// The most bytes that protobuf's readers take.
constexpr size_t kProtobufLimit = INT32_MAX;

}  // namespace regrad::onnx
