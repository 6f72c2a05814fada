#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/format/file.hpp"

// ONNX does not say which initializers are weights. These work it out from how each is used.

namespace regrad::onnx {

/// The field of a TensorProto, and its text, that declare a floating initializer to be a weight.
constexpr std::string_view kDeclaredWeight = "regrad: weight";

/// The floating initializers of rank 1 or more that reach an output through differentiable inputs,
/// in the file's order; less the masks, rotary tables and single constants that exporters store.
std::vector<std::string> defaultWeights(const File& file);
/// Those of them that are among `candidates`. It reads the values of no others.
std::vector<std::string> defaultWeights(const File& file, const Names& candidates);

/// The other initializers, each with the reason.
std::map<std::string, std::string> nonWeights(const File& file);

/// The initializers that a BatchNormalization in training mode updates.
std::vector<std::string> runningStatistics(const File& file);

/// For each initializer, the names of the nodes that use it, directly or after it is copied,
/// transposed, cast or reshaped.
std::map<std::string, std::vector<std::string>> userNames(const File& file);

/// A sentence for each split or merge of weights that the file shows, with its remedy.
std::vector<std::string> weightWarnings(const File& file);

/// The input of the Softmax or Sigmoid that makes `tensor`, if one does.
std::optional<std::string> logitsBehind(const File& file, std::string_view tensor);

}  // namespace regrad::onnx
