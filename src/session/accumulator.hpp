#pragma once

#include "session/updater.hpp"

namespace regrad::session {

/// Adds up the gradients of several batches, so that one update by them equals one on the batches
/// joined. A mean's divisor is known only at the end, and differs from term to term of the loss, so
/// each term has sums of its own.
class Accumulator {
 public:
  /// One term's gradients, absent for the weights that it does not reach.
  struct Share {
    Values gradients;
    Value count;  ///< what the term is the mean of; absent for a sum
  };

  /// In the engine's state: each term's divisor so far, and whether each weight has a gradient.
  static constexpr const char* kCounts = "state:counts";
  static constexpr const char* kReached = "state:reached";

  Accumulator(Engine& engine, const std::vector<Variable>& weights, const Updater& updater,
              size_t terms);

  /// One for each term.
  const std::vector<std::string>& slots() const { return slots_; }

  /// Adds the updates that take in a batch.
  void addBatch(const BuildContext& context, const std::vector<Share>& shares,
                Recipe& recipe) const;
  /// Updates the weights by the sums, and clears those.
  void settle();
  void clear();

 private:
  FeedRules rules() const;
  Recipe buildUpdate(const BuildContext& context) const;

  Engine& engine_;
  const std::vector<Variable>& weights_;
  const Updater& updater_;
  std::vector<std::string> slots_;
  Program settler_;  ///< its feed names the weights to update, by their first sums
};

}  // namespace regrad::session
