#pragma once

#include "trainer/training_state.hpp"

// A forward pass whose backward pass comes later, for a loss that is computed elsewhere.

namespace regrad {

/// What such a pass is traced for, beside its feed.
struct PassChoice {
  const TrainingState* state;
  std::vector<std::string> outputs;
  std::set<std::string> inputs, weights;  ///< those that get gradients
  bool isTraining;

  auto operator<=>(const PassChoice&) const = default;
};

/// One that has run.
struct OpenPass {
  Tensors outputs, statistics;
  Tape tape;
  Feed lent;  ///< the caller's own weights and statistics
  const TrainingState* state;
  /// Absent where it reads none of the session's weights.
  std::optional<TrainingState::Version> version;
};

/// The functions of a Trainer's passes. They are never dropped, since open passes borrow from them.
struct SplitPasses {
  std::map<PassChoice, TracedFunction> functions;
  /// How many have run since the optimizer made that many updates. Each draws other random numbers.
  int64_t count = 0, updates = 0;
};

}  // namespace regrad
