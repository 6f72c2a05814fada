#pragma once

#include <map>
#include <unordered_map>

#include "ir/graph.hpp"
#include "onnx/format/proto.hpp"

// A runtime takes declared shapes on trust, and folds the sizes that a derivative reads into
// constants. So a model that we write declares, beyond its inputs, only what lowering found.

namespace regrad::onnx {

/// The message of `node`, without the shapes that its subgraphs declare. Runtimes need those of
/// what a loop collects, and so these are taken from the node's `results`.
Message withSoundBodies(Message message, const NodeProto& node, const Values& results);

/// Declares the inputs and outputs of a graph with the shapes that they have.
class Declarer {
 public:
  /// A runtime gives tensors one buffer if their axes have the same names. With `separates`, axes
  /// share a name only if their sizes are surely equal, and the later ones get a number after it.
  explicit Declarer(bool separates) : separates_(separates) {}

  /// `message` is that of `declared`.
  Message operator()(Message message, const ValueInfo& declared, Value value);

 private:
  bool separates_;
  std::unordered_map<Value, std::string> names_;
  std::map<std::string, int64_t> repeats_;  ///< of each name that is taken
};

}  // namespace regrad::onnx
