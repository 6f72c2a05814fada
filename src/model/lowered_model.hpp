#pragma once

#include <string>

#include "model/rebatching.hpp"
#include "onnx/format/file.hpp"
#include "onnx/lower/lower.hpp"
#include "runtime/traced_function.hpp"

namespace regrad {

/// The inputs that a feed for `file` must and may hold.
FeedRules feedRulesOf(const onnx::File& file);

bool hasTensor(const onnx::File& file, const std::string& name);
/// Throws unless `file` has a tensor of that name. The error says that `role` asked for it.
void requireTensor(const onnx::File& file, const std::string& name, std::string_view role);

/// A model lowered into the graph of a traced function.
class LoweredModel {
 public:
  /// The feed and the random key are added to `options`.
  LoweredModel(const onnx::File& file, const TraceContext& context, onnx::LowerOptions options);

  /// A tensor of the model, or an entry of the feed.
  Value tensor(const std::string& name) const;
  const std::map<std::string, Value>& statistics() const { return lowered_.statistics; }
  Outputs outputs() const;

 private:
  Value single(const std::string& name) const;

  const onnx::File& file_;
  const TraceContext& context_;
  std::map<std::string, Value> bindings_;
  Rebatching rebatching_;
  onnx::Lowered lowered_;
};

}  // namespace regrad
