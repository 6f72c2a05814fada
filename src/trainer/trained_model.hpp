#pragma once

#include "onnx/edit/adapters.hpp"
#include "regrad/training.hpp"
#include "runtime/runtime.hpp"
#include "trainer/variable.hpp"

namespace regrad {

/// What a checkpoint or an adapter trained, which may not be what this release would choose.
struct StoredChoice {
  std::set<std::string> variables;
  bool has_source_parameters = true;  ///< whether ties and merges were undone
};

/// The model that a session trains: the user's, with its BatchNormalizations in the modes that were
/// asked for, with adapters, and with its Dropouts as they will be saved.
class TrainedModel {
 public:
  /// Puts its weights and running statistics into the runtime's state. With `stored` it trains
  /// what that says, and throws if the options contradict it.
  TrainedModel(const Model& given, const TrainingOptions& options, Runtime& runtime,
               const StoredChoice* stored);

  const Model& given() const { return given_; }
  /// The same, with an initializer for each parameter.
  const Model& source() const { return source_; }
  const onnx::File& file() const { return *file_; }
  /// The initializers to train, in the file's order.
  const std::vector<Variable>& weights() const { return weights_; }
  const std::vector<Variable>& statistics() const { return statistics_; }
  const std::vector<onnx::Adapter>& adapters() const { return adapters_; }
  /// The names of the weights and the statistics.
  std::set<std::string> variables() const;
  /// Throws unless there is a weight of that name and shape.
  const Variable& weightLike(const std::string& name, const TensorView& tensor) const;

  /// The user's model, ready for inference, with these values for initializers of `file()`.
  /// With `requantize`, adapters are merged into MatMulNBits too. `unmerged` gains the weights
  /// beside which they stay.
  Model tuned(Tensors tensors, bool requantize, std::vector<std::string>& unmerged) const;

 private:
  void setBatchNormModes(const BatchNormModes& modes, Runtime& runtime);
  /// Returns the names of the factors.
  std::vector<std::string> addAdapters(const LoRA& lora, uint64_t seed, const StoredChoice* stored);
  void chooseWeightOrders(const Loss& loss, Runtime& runtime);

  Model given_, source_;
  std::shared_ptr<const onnx::File> file_;
  std::vector<onnx::Adapter> adapters_;
  std::vector<Variable> weights_, statistics_;
};

}  // namespace regrad
