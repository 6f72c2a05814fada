#pragma once

#include <memory>

#include "onnx/format/file.hpp"

// Exporters split weights that were one.

namespace regrad::onnx {

/// Undoes that where the file proves it, and gives null where there is nothing to undo.
std::shared_ptr<const File> withCopiesTied(const File& file, bool tiesEmbeddings);

std::shared_ptr<const File> tied(const File& file, const std::string& a, const std::string& b);
std::shared_ptr<const File> untied(const File& file, const std::string& name);

}  // namespace regrad::onnx
