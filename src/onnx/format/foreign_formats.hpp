#pragma once

#include <optional>
#include <string_view>

#include "base/file.hpp"

namespace regrad::onnx {

/// What a file is and what to do about it, if it is one of those that get mistaken for a model.
std::optional<std::string_view> foreignFormat(const Bytes& file);

bool isGitLfsPointer(const Bytes& file);

}  // namespace regrad::onnx
