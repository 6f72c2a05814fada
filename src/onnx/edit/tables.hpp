#pragma once

#include <set>
#include <string>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// The initializers that nodes read only by looking up their rows, as embeddings are read.
std::set<std::string> lookupTables(const File& file);

}  // namespace regrad::onnx
