#pragma once

#include "onnx/format/file.hpp"
#include "regrad/task.hpp"

namespace regrad {

/// What a model's data means. It is decided once, and whatever reads data later goes through it.
struct Task {
  Preprocessing preprocessing{};
  std::vector<std::string> classes{};
  /// Its first term reads the tensor that is predicted. Empty until data has been seen.
  Loss loss{};

  // The rest is not stored.

  enum class LossIs {
    open,     ///< none, or a stored one, whose target still takes its name from the data
    settled,  ///< that one, or one that was chosen
    given,
  };
  LossIs lossIs = LossIs::open;
  std::string prediction{};  ///< the tensor for a loss that is still to be chosen
  bool isKept = false;       ///< whether it came from data, and so is saved with the model

  /// Takes over what opening the training data has decided.
  void learn(const DatasetInfo& info);
  /// Keeps only how the inputs are read.
  void forgetTarget();
  /// Takes over all that a checkpoint holds, but a loss that is no longer open.
  void resume(const Task& stored);
};

/// With the class axes that it leaves open as `other` has them.
Loss withAxesOf(const Loss& loss, const Loss& other);

/// From the options, then what the model stores, and then its graph.
Task taskOf(const Model& model, const TaskOptions& options = {});

/// Nothing for a model with no floating output.
std::optional<std::string> predictedTensor(const Task& task, const onnx::File& file);

}  // namespace regrad
