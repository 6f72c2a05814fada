#pragma once

#include "task/traced_loss.hpp"
#include "trainer/optimizer_step.hpp"

namespace regrad {

/// What the gradients of a run are for.
enum class Purpose {
  step,        ///< an update by those of a batch
  accumulate,  ///< adding those of a batch to the sums so far
  flush,       ///< an update by these sums
  apply,       ///< an update by the user's own
  read,        ///< the user's to keep
};

/// A run that has computed gradients, on one batch or on those of all ranks.
struct GradientRun : Run {
  /// An internal result: whether the loss, each weight's gradient, and then each anchor that could
  /// overflow float16, is finite.
  static constexpr const char* kFinite = "finite";

  /// The results that hold "loss". Beside gradients it is internal, as a weight may have that name.
  Tensors& besideLoss() { return purpose == Purpose::read ? internal : results; }
  double loss() { return besideLoss().at("loss").item<double>(); }

  Purpose purpose = Purpose::step;
  int64_t rows = 0;  ///< 0 where nothing ran
  /// The first flag of kFinite that is false: on any rank, and on this one.
  std::optional<size_t> fault{}, ownFault{};
};

/// Where a session's gradients go. This sink updates the weights in the plan that computes them;
/// `Accumulator` adds up several batches first, `Replicas` sums over the ranks, and `LbfgsSink`
/// runs the plan many times.
class GradientSink {
 public:
  GradientSink(const std::vector<Variable>& weights, OptimizerStep& optimizer)
      : weights_(weights), optimizer_(optimizer) {}
  virtual ~GradientSink() = default;

  // While a function is traced. A list has a gradient, or none, for each weight.

  /// Takes the gradients of a step, and returns what it reads of the lists that it has asked for.
  virtual std::vector<Values> addStep(const TraceContext& context, const train::LossValues& loss,
                                      FunctionRef<Values(Value)> gradientsOf,
                                      Outputs& outputs) const;
  /// Returns them as it holds them.
  virtual Values add(const TraceContext& context, Purpose purpose, Values gradients,
                     Outputs& outputs) const;
  /// Of a small float64 tensor, over the ranks that run.
  virtual Value sum(const TraceContext& /*context*/, const std::string& /*label*/, Value x) const {
    return x;
  }

  // To run one. All ranks make the same calls.

  /// A rank without a batch has no `function`. `loss` is the kind that this rank has chosen.
  virtual GradientRun run(Purpose purpose, TracedFunction* function, const Feed& feed,
                          std::string_view loss);
  /// In place of `run`, while an exception is handled: all ranks throw it.
  virtual void abstain(Purpose /*purpose*/) { throw; }
  virtual void commit(GradientRun& run) { run.commit(); }
  /// After a run for `read`, under the weights' names.
  virtual Tensors gradients(GradientRun& run) { return std::move(run.results); }
  /// Makes the update that the committed steps still call for, and gives its plans.
  virtual Plans flush() { return {}; }

  /// Gives all ranks the weights and the running statistics of rank 0.
  virtual void synchronize() {}
  /// The slots of each weight that hold sums between two updates, and the way to empty them.
  virtual std::vector<std::string> slots() const { return {}; }
  virtual void clear() {}

 protected:
  const std::vector<Variable>& weights_;
  OptimizerStep& optimizer_;
};

}  // namespace regrad
