#pragma once

#include <functional>

#include "ir/graph.hpp"
#include "regrad/losses.hpp"

// The mathematics of each kind of loss.

namespace regrad::train {

/// Where a loss finds its operands.
struct LossInputs {
  /// A tensor of the model, or a target, by name.
  std::function<Value(const std::string&)> tensor;
  /// An entry of the feed, which is absent where the feed leaves it out.
  std::function<Value(const std::string&)> optional;
  /// The sizes that a shape has under the feed at hand.
  std::function<Ints(const Shape&)> measure;
};

/// The entry of a feed that holds the weight of each row.
constexpr const char* kRowWeights = "sample_weight";

/// What a term compares, and so which metrics it has.
enum class Compared {
  nothing,
  classes,  ///< log-probabilities [n, classes] with indices [n, 1]
  truths,   ///< log-odds with probabilities, both [n, k]
  values,   ///< both [n, k]
};
Compared comparedBy(const Loss::Term& term);

/// What metrics are computed from. The weights have the targets' shape, and are 0 where ignored.
struct Comparison {
  Value scores, targets, weights;
};

/// A term before its reduction. All values are scalars.
struct Totals {
  Value sum;
  Value count;  ///< what a mean divides by
  bool isCountWhole = true;
  Value correct{};  ///< with classes, how many of the `labelled` are predicted
  Value labelled{};
  std::function<Comparison()> comparison{};
};

/// Whether it takes logits or logarithms, and so must not take probabilities as they are.
bool takesLogarithms(const Loss::Term& term);

/// Sets the term's class axis, where that is still open.
Totals totalsOf(Loss::Term& term, const LossInputs& inputs);

}  // namespace regrad::train
