#pragma once

#include <functional>

#include "onnx/lower/registry.hpp"

// Ops and gradients that the program adds while it runs. They hold for the whole process.

namespace regrad::onnx {

struct Extension {
  std::function<Values(const OnnxNode&)> lower;
  /// The results of a node, with another gradient.
  std::function<Values(const OnnxNode&, const Values& results)> withGradient;
};

/// The functions of `op`, which is named with its domain; they are empty where there is none.
Extension extensionOf(const std::string& op);
/// Sets the functions that `more` has.
void extend(const std::string& op, const Extension& more);
/// Returns whether there was one.
bool removeExtension(const std::string& op);

/// Null unless the node's op was added. It takes any tensors and attributes.
const Registration* findAddedOp(const NodeProto& node);

}  // namespace regrad::onnx
