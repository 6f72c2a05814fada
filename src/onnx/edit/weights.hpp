#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/format/file.hpp"

// ONNX does not say which initializers are weights. These work it out from what the exporter
// recorded, then from each tensor's role, then from its values, and last from its name.

namespace regrad::onnx {

/// The doc_strings that declare a floating initializer to be a weight of its own, or to be none.
constexpr std::string_view kDeclaredWeight = "regrad: weight";
constexpr std::string_view kDeclaredConstant = "regrad: constant";
/// Those that say how an initializer was judged in a model that is now a part of another. The
/// second is followed by the reason, and the third by the embedding whose values it repeats.
constexpr std::string_view kWeightOfPart = "regrad: weight of a part";
constexpr std::string_view kConstantOfPart = "regrad: constant of a part: ";
constexpr std::string_view kCopyOf = "regrad: copy of ";

/// Whether it is floating and has none of these, so that an exporter may have merged or copied it.
bool isUndeclared(const TensorProto& tensor);

/// The tool that wrote the file, which may be empty.
std::string exporterOf(const File& file);
bool isFromTorchScript(const File& file);

/// The initializers that were parameters and that a gradient reaches, in the file's order.
std::vector<std::string> defaultWeights(const File& file);
/// Those of them that are among `candidates`. It reads the values of no others.
std::vector<std::string> defaultWeights(const File& file, const Names& candidates);

/// Those of them that no release has doubted: the matrices of layers under a floating output.
std::vector<std::string> plainMatrices(const File& file, const Names& candidates);

/// The other initializers, each with the reason.
std::map<std::string, std::string> nonWeights(const File& file);

/// The initializers that a BatchNormalization in training mode updates.
std::vector<std::string> runningStatistics(const File& file);

/// For each initializer, the names of the nodes that use it, directly or after it is copied,
/// transposed, cast or reshaped.
std::map<std::string, std::vector<std::string>> userNames(const File& file);

/// A sentence, with its remedy, where merged weights cannot be parted.
std::vector<std::string> weightWarnings(const File& file);

/// The input of the Softmax or Sigmoid that makes `tensor`, if one does.
std::optional<std::string> logitsBehind(const File& file, std::string_view tensor);

}  // namespace regrad::onnx
