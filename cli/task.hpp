#pragma once

#include <optional>

#include "commands.hpp"
#include "regrad/losses.hpp"
#include "regrad/model.hpp"
#include "train_call.hpp"

namespace regrad::cli {

/// What `regrad train` is to learn.
struct Task {
  Loss loss;
  Tensors data;
  std::optional<Tensors> validation;
};

/// Reads the data, decides which array is which and what the loss is, and says on standard error
/// what it decided. Throws where it would have to guess.
Task readTask(const TrainCall& call, const Model& model);

}  // namespace regrad::cli
