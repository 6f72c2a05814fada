#pragma once

#include "session/program.hpp"
#include "session/variable.hpp"

namespace regrad::session {

/// Adds up the gradients of several batches, so that one update by them equals one on the batches
/// joined. A mean's divisor is known only at the end, and differs from term to term of the loss, so
/// each term has sums of its own.
class Accumulator {
 public:
  /// One term's gradients, absent for the weights that it does not reach.
  struct Share {
    Values gradients;
    Value count;    ///< what the term is the mean of; absent for a sum
    Value divisor;  ///< what its gradients were divided by; `count`, unless ranks share the batch
  };

  /// In the engine's state: each term's divisor so far, and whether each weight has a gradient.
  static constexpr const char* kCounts = "state:counts";
  static constexpr const char* kReached = "state:reached";

  Accumulator(Engine& engine, const std::vector<Variable>& weights, size_t terms);

  /// One for each term.
  const std::vector<std::string>& slots() const { return slots_; }

  /// Adds the updates that take in a batch.
  void addBatch(const BuildContext& context, const std::vector<Share>& shares,
                Recipe& recipe) const;
  void clear();

  /// The feed of a program that reads the sums. It names the weights that have a gradient.
  Feed reached() const;
  FeedRules rules() const;
  /// In such a program: the gradients, where the terms are means of `counts`.
  Values means(const BuildContext& context, Value counts) const;

 private:
  Engine& engine_;
  const std::vector<Variable>& weights_;
  std::vector<std::string> slots_;
};

}  // namespace regrad::session
