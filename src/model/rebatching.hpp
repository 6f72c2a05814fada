#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/lower/lower.hpp"

namespace regrad {

/// Runs a model that was exported for a batch of 1 on a larger one. The model is lowered for one
/// sample, as its reshapes expect, and each tensor that is asked for is then mapped over the batch.
class Rebatching {
 public:
  /// Puts a single sample in the place of each of `bindings` that has more than `file` declares.
  Rebatching(const onnx::File& file, std::map<std::string, Value>& bindings);

  /// As onnx::lower, but refuses to observe what may differ between samples, and to take time
  /// steps for samples.
  onnx::Lowered lower(const onnx::File& file, Graph& graph, onnx::LowerOptions options,
                      RuleCounts& counts) const;

  /// A tensor of one sample, for all. They take over a first axis of size 1, or else get a new one.
  Value operator()(Value single) const;

 private:
  void requireNoSingleStep(const onnx::File& file, const onnx::Lowered& lowered) const;
  bool varies(Value value) const;
  Value stacked(Value single) const;

  std::vector<std::pair<Value, Value>> samples_;  ///< one, and all
  Dim size_ = 1;
};

}  // namespace regrad
