#pragma once

#include <map>
#include <span>

#include "train/criteria.hpp"

namespace regrad::train {

struct LossValues {
  struct Part {
    Value loss;       ///< one term's share of the whole
    Value count;      ///< what it is the mean of; absent for a sum
    Value divisor{};  ///< what it was divided by, where that is a count of more than this batch
  };

  Value loss;  ///< a scalar
  /// A float64 vector that adds up over batches; `summarize` turns the total into metrics.
  Value tally;
  std::vector<Part> parts;
  /// Of the first term that compares anything.
  std::function<Comparison()> comparison;
};

/// The share that one batch has in the loss of several joined, where `addUp` sums a float64 vector
/// over them. The shares add up to that loss, and so do their gradients.
LossValues shareOf(LossValues own, FunctionRef<Value(Value)> addUp);

/// "CrossEntropy", and so on.
std::string_view nameOf(const Loss::Term& term);

/// What to tell a user whose term reads `y` in another way than its name says.
std::optional<std::string> remarkOn(const Loss::Term& term, Value y,
                                    const std::optional<std::string>& logits);

/// What the first term that compares anything compares.
Compared comparedBy(const Loss& loss);

/// Builds a Loss into graphs, and keeps each term's class axis once that is decided.
class LossBuilder {
 public:
  /// Throws on options that make no sense.
  explicit LossBuilder(const Loss& loss);

  const std::vector<Loss::Term>& terms() const { return terms_; }
  Loss loss() const;
  const std::vector<std::string>& targets() const { return targets_; }
  /// The int64 vectors that a feed may hold besides.
  std::vector<std::string> optionalTargets() const;

  LossValues build(const LossInputs& inputs);
  /// "loss", which is NaN where nothing counted, and "accuracy" where there were classes.
  std::map<std::string, double> summarize(std::span<const double> tally) const;

 private:
  std::vector<Loss::Term> terms_;
  std::vector<std::string> targets_;
};

}  // namespace regrad::train
