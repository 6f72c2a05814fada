#pragma once

#include <memory>

#include "train_call.hpp"

namespace regrad::cli {

/// What `regrad train` starts a session with.
struct Job {
  Model model;                      ///< with the edits that the flags ask for
  std::vector<std::string> head{};  ///< the weights of a new head
  Loss loss{};
  std::shared_ptr<const Dataset> data{};
  std::int64_t rows = 0;  ///< of those, the ones that are not held out
  bool is_text = false;
  /// As the flags say, or as suits the data.
  std::int64_t epochs = 1, batch_size = 32;
  OptimizerCall optimizer{};
};

/// A share, files, or nothing.
std::optional<Data> validationOf(const TrainCall& call);

/// Edits the model, opens the data, and says on standard error what the library has decided.
Job prepareJob(const TrainCall& call, const Model& model, const Data& data,
               const std::optional<Data>& validation);

}  // namespace regrad::cli
