#pragma once

#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "regrad/optimizers.hpp"

namespace regrad::train {

/// Throws on settings that make no sense.
void validate(const Optimizer& optimizer);

/// The names of the tensors that the optimizer keeps for each weight. They start as zeros.
/// Checkpoints store them under these names.
std::vector<std::string> slotsOf(const Optimizer& optimizer);

/// Whether the slot of that name is never negative.
bool holdsSizes(const std::string& slot);

/// Whether a row that was not looked up stays as it is, with its slots. For SparseAdam the caller
/// sees to that; the others leave alone what has a gradient of zero.
bool goesByRows(const Optimizer& optimizer);

/// Where a weight stands in its training. What follows from the counts is worked out for all
/// weights at once, and each takes its own element.
struct Clock {
  Value lr;    ///< a float64 scalar
  Value step;  ///< float64 [weights, 1]: the updates that each has had before this one
  int64_t weight = 0;
};

/// From a weight and its slots, in that order, their next values. `isTurned` says of a matrix that
/// it is [inputs, outputs], where PyTorch has [outputs, inputs].
Values update(const Optimizer& optimizer, const Clock& clock, Values state, Value gradient,
              bool isTurned = false);

/// Of all the gradients that are present, together: a float64 scalar.
Value squaredNorm(Graph& graph, const Values& gradients);
/// The gradients, scaled so that a norm of that square becomes at most `limit`. Absent ones stay
/// so.
Values clipByNorm(Values gradients, Value square, double limit);

/// The next value of the `average` of a weight that has just been updated.
Value nextAverage(const Average& settings, Value step, Value average, Value weight);

}  // namespace regrad::train
