#pragma once

#include <string>
#include <vector>

#include "regrad/training.hpp"
#include "session/accumulator.hpp"
#include "session/loss_scale.hpp"
#include "session/lowered_model.hpp"
#include "session/provenance.hpp"
#include "session/replicas.hpp"
#include "session/run_record.hpp"
#include "session/trained_model.hpp"
#include "train/losses.hpp"

namespace regrad::session {

/// The state of a training session, and the programs that work on it. The caller holds the
/// engine's mutex. trainer.cpp runs the programs, and recipes.cpp builds them. Where `world` has
/// several ranks, all make the same calls but for `run` and `read`, and all throw if one does.
class Trainer {
 public:
  /// The result that says whether the loss, each weight's gradient, and then each anchor that could
  /// overflow float16, is finite.
  static constexpr const char* kFinite = "state:finite";

  /// Put before the name of an anchor or a weight, so that no result of ours can have it.
  static constexpr std::string_view kUsers = "user:";

  /// The programs that need a loss.
  struct Programs {
    Programs(Trainer& trainer, const Loss& chosen);

    train::LossBuilder loss;
    Program stepper;
    Program fitter;  ///< a step on any number of rows, which tallies in place of anchoring
    Program differentiator;
    Program evaluator;
  };

  using Choice = Program Programs::*;

  /// Speaks to no other rank.
  Trainer(const Model& source, const TrainingOptions& settings, comm::World& ranks);
  /// Gives all ranks the weights, the running statistics and the seed of rank 0.
  void followFirstRank();

  /// Readies the programs to run on `batch`, from which it chooses the loss if there is none yet.
  Programs& programsFor(const Feed& batch);

  /// Null until it is chosen.
  const train::LossBuilder* loss() const { return programs_ ? &programs_->loss : nullptr; }
  /// The metrics of a tally, once there is a loss.
  Metrics summarize(std::span<const double> tally) const;

  /// Runs `stepper` or `fitter`, and commits the step if loss and gradients are finite.
  /// One rank of several may have an empty feed.
  Outcome step(Choice program, const Feed& feed);
  /// Makes the update that the steps accumulated so far call for, if there are any.
  void flush();
  Tensors gradients(const Feed& feed);
  void applyGradients(const Feed& gradients);
  Tensors run(const Feed& feed);

  Tensors read(const std::vector<Variable>& variables, const std::string& slot = "weight") const;
  /// Throws unless the session trains a weight of that name and shape.
  const Variable& weightLike(const std::string& name, const TensorView& tensor) const;
  void setWeights(const Feed& given);
  /// The slot of the weights that inference uses.
  std::string inferenceSlot() const { return options.average ? Updater::kAverage : "weight"; }
  /// Overwrites a tensor of the state, whose address plans hold. Of a shard, `kept` is the whole.
  void overwrite(const std::string& key, const TensorView& kept);

  const TrainingOptions options;
  comm::World& world;
  Engine engine;
  const TrainedModel model;
  const onnx::File& file;
  std::vector<Variable> statistics;
  std::vector<Variable> weights;
  Updater updater;
  std::optional<Replicas> replicas;  ///< where there are several ranks
  std::optional<Accumulator> accumulator;
  LossScale lossScale;

  uint64_t seed;
  int64_t pending = 0;  ///< the steps accumulated since the last update
  RunRecord record;
  DatasetInfo seenData;  ///< the first classes and columns, which later files must share
  Provenance provenance{*this};

 private:
  class Forward;

  std::vector<Variable> initialWeights();
  void chooseWeightOrders(std::vector<Variable>& variables);
  FeedRules feedRules(const train::LossBuilder* loss, bool needsTargets, bool anyBatch) const;
  void setRandomKey();
  Outcome join(const std::string& call, Replicas::Sums sums, FunctionRef<Outcome()> compute);
  Outcome computeOwn(Choice program, const Feed& feed);
  Outcome computeFinite(Choice program, const Feed& feed);
  [[noreturn]] void failNotFinite(Choice program, const Feed& feed, std::optional<size_t> fault);
  Outcome computeApplication(Feed gradients, std::vector<Tensor>& converted);
  void update();
  void endUpdate();

  Values gradientsOf(const BuildContext& context, Value objective, const Values& wrt) const;
  Values weightGradients(const BuildContext& context, Value objective) const;
  Recipe buildStep(const BuildContext& context, bool tallying);
  /// Gives the flags of kFinite for the loss and the weights.
  Value addTraining(const BuildContext& context, const train::LossValues& loss, Recipe& recipe);
  void addUpdates(const BuildContext& context, const Values& gradients, Recipe& recipe) const;
  Recipe buildSettlement(const BuildContext& context) const;
  Recipe buildGradients(const BuildContext& context);
  Recipe buildApplication(const BuildContext& context) const;
  Recipe buildEvaluation(const BuildContext& context);
  Recipe buildInference(const BuildContext& context) const;

  std::optional<Programs> programs_;
  std::optional<Program> runner_;
  std::optional<Program> applier_;
  std::optional<Program> settler_;  ///< the update by accumulated gradients
};

/// The tensor that a Grad anchor names, unless the model has a tensor of that very name.
std::optional<std::string> gradientAnchor(const onnx::File& file, const std::string& anchor);

}  // namespace regrad::session

struct regrad::TrainingSession::State : session::Trainer {
  using Trainer::Trainer;
};
