#pragma once

#include <chrono>

#include "comm/world.hpp"
#include "fit/batches.hpp"
#include "fit/metrics.hpp"
#include "task/loss_choice.hpp"
#include "train/losses.hpp"

// What evaluating a session and evaluating a model share.

namespace regrad {

/// Tells a callback how far a pass over batches has come.
class PassProgress {
 public:
  PassProgress(const std::function<void(const Progress&)>& callback, int64_t batches)
      : callback_(callback), progress_{.batches = batches} {}
  void add(int64_t rows);

 private:
  const std::function<void(const Progress&)>& callback_;
  Progress progress_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

/// The choice of a loss after all the targets that could change it. Nothing where there are no
/// batches, or where they cannot be looked at ahead.
std::optional<LossChoice> surveyTargets(const Task& task, const onnx::File& file,
                                        const ReadData& read);

Pass passToEvaluate(const DatasetInfo& info);
/// In one batch, by default.
int64_t rowsToEvaluate(const Model& model, const DatasetInfo& info);
void addToTally(std::vector<double>& total, const Tensor& tally);
/// Each rank gives its own, and gets those of all.
MetricSums overRanks(comm::World& world, const MetricSums& own);

/// Adds up the results of batches in inference mode.
struct Evaluation {
  void add(const train::LossBuilder& loss, const Tensors& results);
  /// Throws where nothing counted.
  Metrics metrics(const train::LossBuilder& loss) const;

  const MetricRequest& request;
  std::vector<double> tally{};
  MetricSums sums{};
};

/// The data's own options, and these where they are given.
DatasetOptions readingOptions(const Data& data, const std::vector<std::string>& target,
                              const std::string& sampleWeight);

}  // namespace regrad
