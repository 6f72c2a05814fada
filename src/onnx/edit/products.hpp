#pragma once

#include <optional>
#include <string>

#include "onnx/edit/adapters.hpp"

// Finds the layers that multiply by a weight, however they are fused or quantised.

namespace regrad::onnx {

/// The names of 8-bit codes, and of what makes numbers of them. `zero` may be empty.
struct QuantisedOperand {
  std::string codes, scale, zero;
};

struct Product {
  Adapter adapter;         ///< that this layer alone would want
  QuantisedOperand input;  ///< without a scale where the layer's input is floating
  bool isWeightFirst = false;
};

/// The layer that `last` ends, if it is one.
std::optional<Product> productEndedBy(const File& file, const NodeProto& last);

/// The model in which `edit` has been shown each layer, and may have given nodes to replace it.
Message editLayers(
    const File& file,
    FunctionRef<std::vector<Message>(Message&, const NodeProto&, const Product&)> edit);

/// An attribute such as Gemm's alpha, which is 1 by default.
double factorOf(const NodeProto& node, std::string_view name);

/// Both operands of an op that takes codes with their scales.
std::optional<std::pair<QuantisedOperand, QuantisedOperand>> quantisedOperands(
    const NodeProto& node);

/// The initializer of which the tensor is a copy, cast, reshape, transpose or quantisation.
const TensorProto* weightUnder(const File& file, std::string_view tensor);
/// Whether the node's result is such a form of an initializer.
bool passesWeightOn(const File& file, const NodeProto& node);

}  // namespace regrad::onnx
