#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "regrad/losses.hpp"
#include "regrad/model.hpp"
#include "regrad/optimizers.hpp"
#include "regrad/patterns.hpp"
#include "regrad/tensor.hpp"

namespace regrad {

/// The anchor, and the key in the results, of the loss's gradient for a tensor.
inline std::string Grad(const std::string& tensor) { return "Grad(" + tensor + ")"; }

struct TrainingOptions {
  Loss loss{};
  Optimizer optimizer{};
  /// Names or globs, of weights or of the nodes that use them. By default, `Model::weights()`.
  std::optional<std::vector<std::string>> train{};
  std::vector<std::string> freeze{};
  std::uint64_t seed = 0;        ///< of dropout masks and shuffling
  std::optional<int> threads{};  ///< by default, the cores that the process may use
  std::string device = "cpu";    ///< or "reference": plain loops, no fusion
  /// Tensors of the model, or `Grad`s of them, for `step` to return beside the loss.
  std::vector<std::string> anchors{};
  Patterns patterns{};
};

/// "loss", and "accuracy" where the loss has class indices. `fit` adds "val_loss" and
/// "val_accuracy" where it has validation data.
using Metrics = std::map<std::string, double>;

struct Progress {
  std::int64_t epoch = 0;  ///< counted from 1
  std::int64_t epochs = 0;
  std::int64_t batch = 0;  ///< batches done in this epoch
  std::int64_t batches = 0;
  std::int64_t rows = 0;  ///< rows done since `fit` began
  double seconds = 0;     ///< since `fit` began
  double loss = 0;        ///< the mean over this epoch so far
  /// Set in one more call at the end of each epoch, after validation.
  std::optional<Metrics> metrics{};
};

struct FitOptions {
  std::int64_t epochs = 1;
  std::int64_t batch_size = 32;
  std::optional<Feed> validation{};
  bool shuffle = true;
  /// Called after each step. Returning false ends `fit`, with the steps so far kept.
  std::function<bool(const Progress&)> callback{};
};

/// One line of text that shows `progress` as a bar, in at most `columns` characters.
std::string progress_line(const Progress& progress, int columns = 80);

/// Trains a model. Forward pass, backward pass and optimizer are compiled into one step.
class TrainingSession {
 public:
  TrainingSession(const Model& model, const TrainingOptions& options);
  TrainingSession(TrainingSession&&) noexcept;
  TrainingSession& operator=(TrainingSession&&) noexcept;
  ~TrainingSession();

  /// Updates the weights once. Returns "loss", from before the update, and the anchors.
  /// A step that throws changes nothing.
  Tensors step(const Feed& feed);
  /// The loss's gradient for each trained weight. Changes nothing.
  Tensors gradients(const Feed& feed);
  /// The model's outputs in inference mode, with the current weights.
  Tensors run(const Feed& feed);

  /// Trains on `data`, whose arrays hold all rows along their first axis. Returns each epoch's
  /// metrics. A short last batch is used.
  std::vector<Metrics> fit(const Feed& data, const FitOptions& options = {});
  /// The metrics of `data` in inference mode.
  Metrics evaluate(const Feed& data, std::optional<std::int64_t> batch_size = {});

  /// Copies of the trained weights.
  Tensors weights() const;
  /// Replaces some or all of the trained weights. A call that throws changes none.
  void set_weights(const Feed& weights);
  /// The rate of the next step.
  double lr() const;
  void set_lr(LearningRate rate);

  /// The model as it came, with the current weights, ready for inference.
  Model model() const;
  void save(const std::filesystem::path& path) const;

  /// The model's inputs, without the targets that the loss adds.
  std::vector<TensorInfo> get_inputs() const;
  std::vector<TensorInfo> get_outputs() const;
  /// Throws until a plan has run.
  Report report() const;
  /// What the user should know and has not yet been told. Each warning is returned once.
  std::vector<std::string> take_warnings();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace regrad
