#pragma once

#include <memory>

#include "regrad/losses.hpp"
#include "regrad/model.hpp"
#include "train_call.hpp"

namespace regrad::cli {

/// What `regrad train` is to learn.
struct Task {
  Model model;  ///< with the edits that the flags ask for, and the words of its classes
  std::vector<std::string> head{};  ///< the weights that --classes made
  Loss loss{};
  std::shared_ptr<const Dataset> data{};
  std::shared_ptr<const Dataset> validation{};  ///< null where there is none
};

/// Edits the model, opens the data, decides what the loss is, and says on standard error what it
/// decided. Throws where it would have to guess.
Task readTask(const TrainCall& call, const Model& model);

}  // namespace regrad::cli
