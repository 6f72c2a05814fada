#pragma once

#include <set>

#include "data/sources.hpp"
#include "regrad/fit.hpp"
#include "task/text/labelled_batches.hpp"

// Reads data through a task.

namespace regrad {

enum class Use { training, evaluation, prediction };

/// Data as the model and its loss take it. It borrows whatever the user's did.
struct ReadData {
  Data data;  ///< arrays, a dataset, or ready batches
  /// Gives the arrays of a batch the names under which they are fed. Null where they have them.
  std::function<Feed(const Feed&)> select{};
  std::set<std::string> withoutRows{};          ///< the arrays that go whole with each batch
  Tensors converted{};                          ///< which `data` points into
  std::shared_ptr<LabelledBatches> labelled{};  ///< the same
  data::KeptRows kept{};
  DatasetInfo info{};  ///< with no notes that the user has had
};

/// `options` are the user's. Throws where the data contradicts the task.
ReadData readThrough(const Task& task, const Model& model, const Data& data, DatasetOptions options,
                     Use use);

/// The inputs that a loss adds to the model's.
onnx::Names addedTargets(const Loss& loss, const onnx::File& file);
/// Those of a batch that are neither inputs nor the weights of its rows.
onnx::Names spareArrays(const onnx::File& file, const Feed& batch);

}  // namespace regrad
