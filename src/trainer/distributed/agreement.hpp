#pragma once

#include <string>

#include "regrad/tensor.hpp"

// Texts that ranks compare, to find out whether they hold the same thing.

namespace regrad {

struct TrainingState;

/// Its type, its shape and a hash of its elements.
std::string digestOf(const TensorView& tensor);

/// All that must be alike for ranks to train together, a line for each thing. The values of the
/// trained weights and of the running statistics are left out: those come from rank 0.
std::string describeSetup(const TrainingState& state);

}  // namespace regrad
