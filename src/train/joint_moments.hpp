#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "ir/rewriter.hpp"

namespace regrad::train {

/// Makes each BatchNormalization behind a value use the statistics of all ranks' batches together.
class JointMoments {
 public:
  /// Adds up a float64 tensor over the ranks, differentiably.
  using Sum = std::function<Value(const std::string& label, Value)>;

  JointMoments(Graph& graph, Sum sum)
      : sum_(std::move(sum)), activations_(graph), running_(graph) {}

  Value operator()(Value value);
  /// For the next value of a running statistic, which holds the unbiased variance.
  Value running(Value next);

 private:
  void replaceBehind(Value value);
  void replace(const Node& moments);
  void replaceCheck(const Node& node);

  Sum sum_;
  Rewriter activations_;
  Rewriter running_;
  std::unordered_set<const Node*> seen_;
  std::unordered_map<const Node*, Value> counts_;  ///< of the joined batch, by moments
};

}  // namespace regrad::train
