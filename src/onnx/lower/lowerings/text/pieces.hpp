#pragma once

#include "onnx/lower/lowerings/elements.hpp"

namespace regrad::onnx {

using Pieces = std::vector<std::string_view>;

/// Cuts each string of `x`. The first result has the pieces on a new last axis, filled up with
/// `filler`, and the second has their numbers.
Values cutStrings(const std::string& name, Value x, const std::string& filler,
                  std::function<Pieces(std::string_view)> cut);

}  // namespace regrad::onnx
