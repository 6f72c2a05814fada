#pragma once

#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "regrad/optimizers.hpp"

namespace regrad::train {

/// Throws on settings that make no sense.
void validate(const Optimizer& optimizer);

/// The names of the tensors that the optimizer keeps for each weight. They start as zeros.
std::vector<std::string> slotsOf(const Optimizer& optimizer);

/// What all weights' updates of one step share. Both are float64 scalars.
struct Clock {
  Value lr;
  Value step;  ///< the steps taken before this one
};

/// From a weight and its slots, in that order, their next values.
Values update(const Optimizer& optimizer, const Clock& clock, Values state, Value gradient);

}  // namespace regrad::train
