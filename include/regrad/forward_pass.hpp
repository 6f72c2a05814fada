#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "regrad/tensor.hpp"

#pragma GCC visibility push(default)
namespace regrad {

struct ForwardOptions {
  /// The tensors to compute. By default, the model's outputs.
  std::optional<std::vector<std::string>> outputs{};
  /// The floating inputs whose gradients `backward` gives.
  std::vector<std::string> input_gradients{};
  /// The same of the trained weights. By default, all of them.
  std::optional<std::vector<std::string>> weight_gradients{};
  bool training = true;  ///< otherwise dropout is off, and running statistics are only read
  /// Trained weights and running statistics to use in place of the session's. The weights are read
  /// where they lie, so they must stay there, unchanged, until the last `backward`.
  Feed state{};
  /// Of this pass's random numbers. By default each pass draws new ones, from the session's seed.
  std::optional<std::uint64_t> seed{};
};

/// The result of `TrainingSession::forward`. It holds the activations that a backward pass reads
/// for as long as it, or a copy, lives. It may outlive its session.
class ForwardPass {
 public:
  const Tensors& outputs() const;
  /// The next values of the running statistics that `ForwardOptions::state` gave.
  const Tensors& statistics() const;

  /// From the gradients of some outputs, those that the options asked for. One to which nothing
  /// flows back is absent. It can be called again, and throws once the weights have changed.
  Tensors backward(const Feed& gradients) const;

 private:
  friend class TrainingSession;
  struct State;
  explicit ForwardPass(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

}  // namespace regrad
#pragma GCC visibility pop
