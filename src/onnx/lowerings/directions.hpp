#pragma once

#include "onnx/lowerings/common.hpp"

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
  const Value y = concat(parts[0], 1);
  Values outputs = {node.flag("layout") ? transpose(y, {2, 0, 1, 3}) : y};
  for (size_t i = 1; i < parts.size(); ++i)
    outputs.push_back(swapLayout(node, concat(parts[i], 0)));
  return outputs;
}

}  // namespace regrad::onnx
