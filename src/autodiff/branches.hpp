#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "ir/graph.hpp"

namespace regrad::autodiff {

/// Keeps the gradient of a branch that is not taken at 0, even where that branch is NaN or has an
/// infinite slope: sin(x) / x under a select at x = 0, or a logarithm under a maximum.
///
/// It follows a reverse sweep, and knows for each value masks that are true where its gradient is
/// 0 for that reason. The masks depend on the forward pass alone, so gradients stay linear in their
/// seeds, and the operands are replaced before a rule sees them, so higher derivatives are finite.
class UntakenBranches {
 public:
  /// Shows it each node of the sweep, oldest first.
  void survey(const Node& node);

  /// The masks of input `i`'s gradient from `node`, all of whose readers have been passed.
  Values masksFor(const Node& node, size_t i) const;
  /// Notes one part of the gradient of `value`.
  void receive(Value value, const Values& masks);

  /// The gradients of the inputs of `node`, if its own rule might turn a masked 0 into NaN.
  std::optional<Values> gradients(const Node& node, Value g) const;

 private:
  const Values& masksOf(Value value) const;
  bool mayBeSingular(Value value) const { return singular_.contains(value); }

  std::unordered_map<Value, Values> masks_;
  std::unordered_set<Value> singular_;  ///< where finite operands may give NaN or infinite slopes
};

}  // namespace regrad::autodiff
