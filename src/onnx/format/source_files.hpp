#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "base/mapped_files.hpp"
#include "onnx/format/message.hpp"

// The files behind a model. An edit shares the bytes of the model that it was made from, and those
// bytes tell where they came from.

namespace regrad::onnx {

/// By their absolute paths.
struct SourceFiles {
  std::filesystem::path model;
  std::vector<std::filesystem::path> externalData{};
  bool isOfFolder = false;  ///< whether the user named its folder, and not the file
};

/// The same bytes, marked as read from `files`.
Bytes readFrom(const Bytes& bytes, std::shared_ptr<const SourceFiles> files);

/// Those of each loaded model that has nodes in this one, or is a part of it.
std::vector<std::shared_ptr<const SourceFiles>> sourceFilesOf(const Message& model);

/// The mapped files that any part of the model still lies in.
MappedFiles mappedFilesOf(const Message& model);

}  // namespace regrad::onnx
