#pragma once

#include "regrad/training.hpp"
#include "session/program.hpp"
#include "session/variable.hpp"

namespace regrad::session {

/// Turns gradients into new weights: clips them, applies each weight's optimizer at its rate, and
/// moves the averages. The count of updates is the second half of the engine's random key.
class Updater {
 public:
  /// The slot that holds a weight's average.
  static constexpr const char* kAverage = "average";

  /// Adds its slots to the engine's state, which must hold the weights by now.
  Updater(Engine& engine, const onnx::File& file, const std::vector<Variable>& weights,
          const TrainingOptions& options);

  /// All that it keeps for weight `i`.
  std::vector<std::string> slotsOf(size_t i) const;
  int64_t updates() const { return engine_.randomKey()[1]; }

  /// A weight whose gradient is absent stays as it is.
  void addUpdates(const BuildContext& context, Values gradients, Recipe& recipe) const;
  /// Must come before each run of such a recipe. Throws unless every rate is valid.
  void setRates();

  double lr() const { return checked(lr_); }
  void setLr(LearningRate rate);
  /// The number that `setLr` was last given, unless a schedule came after it.
  std::optional<double> lrSetByHand() const { return isLrSet_ ? lr_.constant() : std::nullopt; }

 private:
  struct Group {
    Optimizer optimizer;
    std::optional<LearningRate> lr{};  ///< where it does not follow the session's
    double scale = 1;
  };

  void formGroups(const onnx::File& file, const TrainingOptions& options);
  void spareVectorsFromMuon();
  double checked(const LearningRate& schedule) const;

  Engine& engine_;
  const std::vector<Variable>& weights_;
  LearningRate lr_;
  bool isLrSet_ = false;
  std::optional<double> clipNorm_;
  std::optional<Average> average_;
  std::vector<Group> groups_;
  std::vector<size_t> groupOf_;
  std::vector<double*> rates_;  ///< each group's, in the engine's state
};

}  // namespace regrad::session
