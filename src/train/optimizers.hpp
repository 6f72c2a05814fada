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

/// What the updates of a group of weights share. Both are float64 scalars.
struct Clock {
  Value lr;
  Value step;  ///< the updates made before this one
};

/// From a weight and its slots, in that order, their next values.
Values update(const Optimizer& optimizer, const Clock& clock, Values state, Value gradient);

/// Of all the gradients that are present, together: a float64 scalar.
Value squaredNorm(Graph& graph, const Values& gradients);
/// The gradients, scaled so that a norm of that square becomes at most `limit`. Absent ones stay
/// so.
Values clipByNorm(Values gradients, Value square, double limit);

/// The next value of the `average` of a weight that has just been updated.
Value nextAverage(const Average& settings, Value step, Value average, Value weight);

}  // namespace regrad::train
