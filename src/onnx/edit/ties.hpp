#pragma once

#include <memory>

#include "onnx/format/file.hpp"

// Exporters split weights that were one, and merge weights that were several.

namespace regrad::onnx {

std::shared_ptr<const File> tied(const File& file, const std::string& a, const std::string& b);
std::shared_ptr<const File> untied(const File& file, const std::string& name);

}  // namespace regrad::onnx
