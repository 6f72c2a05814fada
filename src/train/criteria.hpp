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

/// A term before its reduction. All are scalars.
struct Totals {
  Value sum;
  Value count;  ///< what a mean divides by
  bool isCountWhole = true;
  Value correct{};  ///< with classes, how many of the `labelled` are predicted
  Value labelled{};
};

/// Sets the term's class axis, where that is still open.
Totals totalsOf(Loss::Term& term, const LossInputs& inputs);

}  // namespace regrad::train
