#pragma once

#include "onnx/adapters.hpp"
#include "regrad/training.hpp"
#include "session/engine.hpp"

namespace regrad::session {

/// The model that a session trains: the user's, with its BatchNormalizations in the modes that were
/// asked for, with adapters, and with its Dropouts as they will be saved.
class TrainedModel {
 public:
  TrainedModel(const Model& source, const TrainingOptions& options, Engine& engine);

  const Model& source() const { return source_; }
  const onnx::File& file() const { return *file_; }
  /// The initializers to train, in the file's order.
  const std::vector<std::string>& weights() const { return weights_; }

  /// The user's model, ready for inference, with these values for initializers of `file()`.
  Model tuned(Tensors tensors) const;

 private:
  void setBatchNormModes(const BatchNormModes& modes, Engine& engine);
  /// Returns the names of the factors.
  std::vector<std::string> addAdapters(const LoRA& lora, uint64_t seed);

  Model source_;
  std::shared_ptr<const onnx::File> file_;
  std::vector<onnx::Adapter> adapters_;
  double scale_ = 1;
  std::vector<std::string> weights_;
};

}  // namespace regrad::session
