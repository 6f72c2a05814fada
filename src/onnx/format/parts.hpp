#pragma once

#include <string>
#include <vector>

#include "onnx/format/proto.hpp"

// A model that calls others has their nodes and initializers in its own graph, as "name/tensor".
// Two fields of our own, which other readers skip, tell the rest:
// - The model lists its parts. That is saved, so its form cannot change.
// - A node that came from another opset names its version. Saving converts such nodes.

namespace regrad::onnx {

struct Part {
  std::string name;
  /// The ModelProto that was called, without the values of its initializers.
  Message outline;
  bool isFrozen = false;
  /// Whether the model has been made ready for inference since the call.
  bool isAtRest = false;

  std::string prefix() const { return name + "/"; }
};

std::vector<Part> partsOf(const Message& model);
Message withParts(Message model, const std::vector<Part>& parts);

/// The parts that were called with `train` off, at any depth.
class FrozenParts {
 public:
  explicit FrozenParts(const Message& model) { add(model, ""); }
  /// Whether it is a weight of one, or a tensor of any call of one.
  bool hold(std::string tensor) const;

 private:
  void add(const Message& model, const std::string& outer);

  Names prefixes_;
};

/// Without the values of the main graph's initializers.
Message outlineOf(Message model);

/// Visits a node, and all those in its subgraphs.
void forEachWithin(NodeProto& node, FunctionRef<void(NodeProto&)> visit);

bool hasOwnOpsets(const GraphProto& graph);
/// Makes a node, and those within it, fit for a model that imports `opsets`. Adds missing domains.
void keepOpset(NodeProto& node, Opsets& opsets);

}  // namespace regrad::onnx
