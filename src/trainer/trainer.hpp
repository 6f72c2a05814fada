#pragma once

#include <atomic>

#include "base/session_mutex.hpp"
#include "task/loss_choice.hpp"
#include "task/text/labelled_batches.hpp"
#include "trainer/checkpoint.hpp"
#include "trainer/split_pass.hpp"

namespace regrad {

/// Takes training steps. The caller holds `lock()`. Where there are several ranks, all make the
/// same calls but for `infer` and the const ones, and all throw if one does.
class Trainer {
 public:
  /// The functions that need a loss.
  enum class Function {
    step,
    fit,  ///< a step on any number of rows, which tallies in place of anchoring
    gradients,
    sampleGradients,
    evaluate,
    fitWithMetrics,  ///< these two also give what metrics are computed from
    evaluateWithMetrics,
  };

  static Function evaluationFor(bool hasMetrics) {
    return hasMetrics ? Function::evaluateWithMetrics : Function::evaluate;
  }

  /// Speaks to no other rank.
  Trainer(const Model& source, const TrainingOptions& options, comm::World& world);
  /// Gives all ranks the weights, the running statistics and the seed of rank 0.
  void followFirstRank();

  [[nodiscard]] std::unique_lock<SessionMutex> lock() const { return std::unique_lock(mutex_); }
  /// A stored file may bring another. The model, options and world of each stay valid.
  const TrainingState& state() const { return *state_; }

  /// Null until it is chosen.
  const train::LossBuilder* loss() const { return loss_ ? &*loss_ : nullptr; }
  /// With the class axes that the loss has found.
  Task task() const;
  /// A loss that is no longer open must be the session's own.
  void setTask(Task task);
  /// While the loss is open. Unless the choice has seen all targets, each later batch must bear it
  /// out.
  void settleLoss(const LossChoice& choice, bool hasSeenAll);
  /// The metrics of a tally, once there is a loss.
  Metrics summarize(std::span<const double> tally) const;

  void plan(Function function, const Feed& feed);
  /// Commits the step if loss and gradients are finite. One rank of several may have an empty feed.
  GradientRun step(Function function, const Feed& feed);
  /// Makes the update that the steps accumulated so far call for, if there are any.
  void flush();
  /// Its results are the gradients.
  GradientRun gradients(Function function, const Feed& feed);
  /// Takes back the run that was made last, as TracedFunction::recycle does.
  void recycle(Function function, Run run);
  void applyGradients(Feed gradients);
  /// These two are in split_pass.cpp, and speak to no other rank.
  OpenPass forward(const Feed& feed, const ForwardOptions& options);
  Tensors backward(const OpenPass& pass, const Feed& gradients);
  /// The internal results of one batch.
  Tensors evaluate(Function function, const Feed& feed);
  Tensors infer(const Feed& feed);

  Tensors read(const std::vector<Variable>& variables, const std::string& slot = "weight") const;
  void setWeights(const Feed& given);
  /// Of all weights and running statistics.
  void setVariables(const Feed& given);
  /// Copies of all that inference uses or that training starts from, by their keys in the state.
  Tensors snapshot() const;
  void restore(const Tensors& snapshot);
  void restore(const Checkpoint& checkpoint);
  void restoreAdapter(const Checkpoint& adapter);
  void setLr(LearningRate rate) { own().optimizer.setLr(std::move(rate)); }
  /// For a session that was given no optimizer and no rate.
  void suggestLr(LearningRate rate) {
    if (!own().options.optimizer) own().optimizer.suggestLr(std::move(rate));
  }

  /// A state of the model with what this text needs of it, whose other weights are the present
  /// ones. Null if the model has all that. It speaks to no other rank, and changes nothing.
  std::shared_ptr<TrainingState> stateForText(const Preprocessing& data,
                                              const std::vector<std::string>& classes) const;
  /// Goes on with this state, if it is not null.
  void adopt(const std::shared_ptr<TrainingState>& next);
  /// A batch as `step` and `gradients` take it. It is valid until the next call.
  const Feed& readBatch(const Feed& batch);
  const Feed& readBatch(Feed&& batch) = delete;

  /// Of the computation that ran last.
  Report report() const { return reportOn(lastPlans_, *state().runtime.backend); }
  void warn(const std::string& text) { own().runtime.warn(text); }
  std::vector<std::string> takeWarnings() { return own().runtime.takeWarnings(); }

 private:
  TrainingState& own() { return *state_; }
  /// The same, for a state that a file has brought.
  void adoptStored(const std::shared_ptr<TrainingState>& next);
  void setLoss(const Loss& loss);
  void replace(const Feed& given, bool isWhole);
  void addFunctions();
  void setRandomKey(int64_t passes = 0);
  /// Ready to run on `feed`.
  TracedFunction& prepare(Function function, const Feed& feed);
  GradientRun runFinite(Function function, const Feed& feed);
  [[noreturn]] void failNotFinite(Function function, const Feed& feed, std::optional<size_t> fault);
  void endUpdate();

  mutable SessionMutex mutex_;
  Task task_;
  std::vector<std::shared_ptr<TrainingState>> states_;
  std::atomic<TrainingState*> state_;  ///< the last of those, which some read without the lock
  std::optional<train::LossBuilder> loss_;
  std::optional<LossChoice> choice_;  ///< while later targets may contradict it
  std::map<Function, TracedFunction> functions_;
  std::optional<TracedFunction> inference_, application_;
  std::optional<LabelledBatches> labelled_;
  Feed batch_;  ///< the last that it has read
  SplitPasses split_;
  Plans lastPlans_;
};

}  // namespace regrad
