#pragma once

#include "onnx/lower/lowerings/common.hpp"

// How RNN, GRU and LSTM lay out their tensors.

namespace regrad::onnx {

/// Between the node's layout of an input or a state, and the one with the batch second.
inline Value swapLayout(const OnnxNode& node, Value v) {
  return node.flag("layout") ? transpose(v, {1, 0, 2}) : v;
}

/// The node's outputs, from each direction's Y and last states.
inline Values joinDirections(const OnnxNode& node, int64_t directions,
                             FunctionRef<Values(int64_t)> run) {
  std::vector<Values> parts;
  for (int64_t d = 0; d < directions; ++d) {
    const Values results = run(d);
    parts.resize(results.size());
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
  }
  // Exporters go on to put the directions beside the units, and the two transposes then cancel.
  for (Value& part : parts[0]) part = unsqueeze(squeeze(part, {1}), {2});
  Values outputs = {
      transpose(concat(parts[0], 2), node.flag("layout") ? Ints{1, 0, 2, 3} : Ints{0, 2, 1, 3})};
  for (size_t i = 1; i < parts.size(); ++i)
    outputs.push_back(swapLayout(node, concat(parts[i], 0)));
  return outputs;
}

}  // namespace regrad::onnx
