#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "regrad/fit.hpp"
#include "regrad/forward_pass.hpp"
#include "regrad/inference.hpp"
#include "regrad/losses.hpp"
#include "regrad/model.hpp"
#include "regrad/optimizers.hpp"
#include "regrad/patterns.hpp"
#include "regrad/tensor.hpp"

#pragma GCC visibility push(default)
namespace regrad {

/// The anchor, and the key in the results, of the loss's gradient for a tensor.
inline std::string Grad(const std::string& tensor) { return "Grad(" + tensor + ")"; }

/// Low-rank adapters: a layer's weight W acts as W + (alpha / rank) B A, and only A and B train.
struct LoRA {
  std::int64_t rank = 8;
  double alpha = 16;
  /// Names of modules, as PEFT's `target_modules` has them: "q_proj", or "all-linear" for all but
  /// the head. Or names or globs, of weights or of the nodes that use them. By default, every
  /// matrix product by a weight, quantised or not. A Conv is adapted only where it is named.
  std::vector<std::string> targets{};
  double dropout = 0;  ///< the share of each adapter's input that a training step drops
  /// Other ranks and alphas for some modules, by their names. The longest name that fits counts.
  std::map<std::string, std::int64_t> rank_pattern{};
  std::map<std::string, double> alpha_pattern{};

  bool operator==(const LoRA&) const = default;
};

/// "file", "train" or "frozen": for every BatchNormalization, or by a glob over the names of such
/// nodes and their tensors. Where several globs match a node, the one that matches fewest decides.
using BatchNormModes = std::variant<std::string, std::map<std::string, std::string>>;

struct TrainingOptions {
  Loss loss{};  ///< by default, the one that the model stores, or one that suits the data
  /// By default AdamW, whose rate on text is one that suits the model.
  std::optional<Optimizer> optimizer{};
  /// Names or globs, of weights or of the nodes that use them. By default, `Model::weights()`, or
  /// with `lora` nothing but the adapters.
  std::optional<std::vector<std::string>> train{};
  std::vector<std::string> freeze{};
  std::optional<LoRA> lora{};
  BatchNormModes batch_norm = "file";
  /// The steps that make one update, which equals an update on their batches joined.
  std::int64_t accumulate = 1;
  std::optional<double> clip_norm{};  ///< the greatest norm of all gradients together
  /// "bfloat16" and "float16" round the operands and results of matrix products and convolutions.
  std::string precision = "float32";
  /// The most bytes of arena. Activations are computed twice to fit, with the same results.
  std::optional<std::size_t> memory_limit{};
  /// Trains together with the other processes that mpirun or srun has started. All make the same
  /// calls, each with its own batch, and an update is that of their batches joined.
  bool distributed = false;
  bool shard_optimizer = false;  ///< each rank keeps and updates a part of the optimizer's state
  bool sync_batch_norm = false;  ///< BatchNormalization takes the statistics of the joined batch
  std::uint64_t seed = 0;        ///< of dropout masks, shuffling and adapters
  std::optional<int> threads{};  ///< by default, the cores that the process may use
  std::string device = "cpu";    ///< "cuda", "cuda:1", or "reference": plain loops, no fusion
  /// Tensors of the model, or `Grad`s of them, for `step` to return beside the loss.
  std::vector<std::string> anchors{};
  Patterns patterns{};
  std::vector<WeightGroup> groups{};  ///< a weight belongs to the first that names it
  std::optional<Average> average{};
  bool profile = false;  ///< time each kernel, for `report`
  /// Whether the model's Dropout nodes are on in a step. One whose mode is fed obeys that.
  bool dropout = true;
  /// "bfloat16" or "int8" keeps the optimizer's state in 16 or 8 bits, with stochastic rounding.
  std::string optimizer_precision = "float32";
};

struct GradientOptions {
  /// Gives [rows, the weight's shape...]: for each row of the batch, the gradient of the loss that
  /// it would have alone. Rows that affect each other are an error.
  bool per_sample = false;
};

struct SaveOptions {
  std::string part{};  ///< one model that `Builder::call` has made a part; by default the whole
  bool requantize =
      false;  ///< merges adapters into the codes of MatMulNBits too, which rounds them
};

/// This process's number among those that mpirun or srun has started, and their count. Under a
/// launcher the first call starts MPI, and waits for the others. Without one they give 0 and 1.
int rank();
int world_size();

/// Trains a model. Forward pass, backward pass and optimizer are compiled into one step.
class TrainingSession {
 public:
  explicit TrainingSession(const Model& model, const TrainingOptions& options = {});
  TrainingSession(TrainingSession&&) noexcept;
  TrainingSession& operator=(TrainingSession&&) noexcept;
  ~TrainingSession();

  /// Trains on one batch. Returns "loss", from before the update, and the anchors.
  /// A step that throws changes nothing.
  Tensors step(const Feed& feed);
  /// The same, for the loss alone. After the first call with given shapes, it allocates nothing.
  double step_loss(const Feed& feed);
  /// A `step` on each batch in turn. Returns what is kept of each result: one tensor for "last"
  /// and "sum".
  std::map<std::string, std::vector<Tensor>> steps(const Data& data,
                                                   const StepsOptions& options = {});
  /// The loss's gradient for each trained weight, not clipped. Changes nothing.
  Tensors gradients(const Feed& feed, const GradientOptions& options = {});
  /// The loss and those gradients, from one pass.
  std::pair<double, Tensors> value_and_gradients(const Feed& feed);
  /// Returns the loss, and copies the gradients of the named weights as `run_into` does outputs.
  double gradients_into(const Feed& feed, const std::map<std::string, MutableView>& buffers);
  /// The forward pass alone, in training mode, for a loss that the caller computes. It moves the
  /// running statistics. Any number of passes may be waiting for their `backward`.
  ForwardPass forward(const Feed& feed, const ForwardOptions& options = {});
  /// One update by these gradients, clipped as a step's are. A weight without one stays as it is.
  void apply_gradients(const Feed& gradients);
  /// The model's outputs in inference mode, with the current weights.
  Tensors run(const Feed& feed);

  /// Trains on `data`, and returns each epoch's metrics. A short last batch is used, and an epoch
  /// ends with an update even where `accumulate` does not divide its batches.
  std::vector<Metrics> fit(const Data& data, const FitOptions& options = {});
  /// The metrics of `data` in inference mode.
  Metrics evaluate(const Data& data, const EvaluateOptions& options);
  Metrics evaluate(const Data& data, std::optional<std::int64_t> batch_size = {}) {
    return evaluate(data, EvaluateOptions{.batch_size = batch_size});
  }

  /// The names, types and shapes of the trained weights, in the file's order.
  std::vector<TensorInfo> weight_info() const;
  /// Copies of the trained weights.
  Tensors weights() const;
  /// Replaces some or all of the trained weights. A call that throws changes none.
  void set_weights(const Feed& weights);
  /// Copies of the trained weights and the running statistics, and the way to set all of them.
  Tensors state() const;
  void load_state(const Feed& state);
  /// A tensor for each trained weight, end to end in the order of `weight_info`, as one vector of
  /// float32, or of float64 if a weight is. `unflatten` is the inverse.
  Tensor flatten(const Feed& tensors) const;
  Tensors unflatten(const TensorView& flat) const;

  /// Results may be passed straight back. As templates, these leave a braced list to the Feed.
  void apply_gradients(const std::same_as<Tensors> auto& gradients) {
    apply_gradients(Feed(gradients.begin(), gradients.end()));
  }
  void set_weights(const std::same_as<Tensors> auto& weights) {
    set_weights(Feed(weights.begin(), weights.end()));
  }
  void load_state(const std::same_as<Tensors> auto& state) {
    load_state(Feed(state.begin(), state.end()));
  }
  Tensor flatten(const std::same_as<Tensors> auto& tensors) const {
    return flatten(Feed(tensors.begin(), tensors.end()));
  }

  /// The rate of the next update.
  double lr() const;
  void set_lr(LearningRate rate);
  /// The factor that keeps float16 gradients in range; 1 where there are none.
  double loss_scale() const;
  /// How often a step of this session overflowed float16, and ran again at half the scale.
  int64_t overflows() const;

  /// The model as it came, with the current weights and the task of `fit`, ready for inference.
  /// Adapters are merged into their weights, or stay beside those that are quantised or also used
  /// in other ways.
  Model model(const SaveOptions& options = {}) const;
  /// A file, or a folder, as in `Model::save`.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;
  /// All that training needs to go on to the same bits, in a session made with the same options.
  /// Like `load_adapter`, a load that throws changes nothing.
  void save_checkpoint(const std::filesystem::path& path) const;
  void load_checkpoint(const std::filesystem::path& path);
  /// The adapters of `lora`, with whatever else the session trains. The `format` "regrad" is a
  /// file, and "peft" a folder. By default it is "peft" where the path is a folder or ends in a
  /// slash.
  void save_adapter(const std::filesystem::path& path, const std::string& format = "") const;
  /// Throws what `save_adapter` would for this session's weights, and writes nothing.
  void check_adapter(const std::filesystem::path& path, const std::string& format = "") const;
  /// Reads either format. The session takes the rank, alpha and targets of PEFT's folder, and those
  /// of a file if it has set none itself.
  void load_adapter(const std::filesystem::path& path);

  /// The model's inputs, without the targets that the loss adds.
  std::vector<TensorInfo> get_inputs() const;
  std::vector<TensorInfo> get_outputs() const;
  /// Throws until a plan has run.
  Report report() const;
  /// What the user should know and has not yet been told. Each warning is returned once.
  std::vector<std::string> take_warnings();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

namespace detail {
/// A kind of loss or optimizer, as C spells it and as the command does.
template <class Settings>
struct Named {
  std::string name, flag;
  Settings defaults;
};
/// The first of each is the default. That of the losses, the mean, has no flag.
const std::vector<Named<decltype(Loss::Term::options)>>& named_losses();
const std::vector<Named<Optimizer>>& named_optimizers();
}  // namespace detail

}  // namespace regrad
#pragma GCC visibility pop
