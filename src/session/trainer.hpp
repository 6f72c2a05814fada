#pragma once

#include <random>
#include <string>
#include <vector>

#include "regrad/training.hpp"
#include "session/lowered_model.hpp"
#include "session/variable.hpp"
#include "train/losses.hpp"

namespace regrad::session {

/// The state of a training session, and the programs that work on it. The caller holds the
/// engine's mutex.
class Trainer {
 public:
  /// The name of the result that holds train::LossValues::tally.
  static constexpr const char* kTally = "state:tally";

  Trainer(Model source, const TrainingOptions& settings);

  /// Runs `stepper` or `fitter`, and commits the step if loss and gradients are finite.
  Tensors step(Program& program, const Feed& feed);
  /// The rate of the next step, by the optimizer or by `schedule`. Both throw unless it is valid.
  double lr();
  double checkedRate(const LearningRate& schedule);
  Tensors read(const std::vector<Variable>& variables) const;
  void setWeights(const Feed& given);
  Model tunedModel() const;

  const Model model;
  const onnx::File& file;
  TrainingOptions options;
  Engine engine;
  train::LossBuilder loss;
  std::vector<Variable> weights;
  std::vector<Variable> statistics;
  std::mt19937_64 shuffler;

  Program stepper;
  Program fitter;  ///< a step on any number of rows, which tallies in place of anchoring
  Program differentiator;
  Program runner;
  Program evaluator;

 private:
  FeedRules feedRules(bool needsTargets, bool anyBatch) const;
  void chooseWeightOrders();
  void initializeState();

  LoweredModel lower(const BuildContext& context, onnx::Mode mode,
                     std::set<std::string> tagged = {}) const;
  train::LossValues buildLoss(const BuildContext& context, const LoweredModel& lowered);
  Recipe buildStep(const BuildContext& context, bool tallying);
  void addUpdates(const BuildContext& context, Value objective, Recipe& recipe);
  Recipe buildGradients(const BuildContext& context);
  Recipe buildEvaluation(const BuildContext& context);
};

}  // namespace regrad::session

struct regrad::TrainingSession::State : session::Trainer {
  using Trainer::Trainer;
};
