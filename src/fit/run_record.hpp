#pragma once

#include <optional>
#include <vector>

#include "fit/metrics.hpp"

namespace regrad {

/// Hashes that tell a run's data from other data. That of a batch is a sum over its rows, so the
/// sum over a pass depends neither on their order nor on how ranks share them.
struct DataMarks {
  uint64_t whole = 0;  ///< of what is known of the data without a pass over it
  uint64_t firstBatch = 0;
  uint64_t firstPass = 0;   ///< as far as the run has come
  uint64_t secondPass = 0;  ///< of ready batches, to show whether they repeat
};

/// How far a run of `fit` has come: all that it takes to go on from there.
struct RunRecord {
  /// The session's passes over data before this one. With the seed, it decides the order of rows.
  int64_t pass = 0;
  int64_t epochs = 0;  ///< these three are what the run was called with; ready batches have 0 rows
  int64_t rows = 0;
  int64_t batchSize = 0;
  std::optional<DataMarks> marks{};  ///< absent for a run that began in format version 1

  std::string monitor{};  ///< unless that is "val_loss", or "loss" where there is none

  int64_t batch = 0;  ///< these three are of the epoch under way
  std::vector<double> tally{};
  MetricSums sums{};  ///< empty unless each of its batches was measured

  std::vector<Metrics> history{};
  std::vector<int64_t> ends{};  ///< the step at which each epoch ended
  size_t bestEpoch = 0;         ///< the first with the best value of `monitor`
  int64_t steps = 0;
  /// The sums of the loss over runs of `stride()` steps, the last of which may be short.
  std::vector<double> curve{};
  /// Under early stopping, the session's tensors at the end of the best epoch, by their keys.
  Tensors best{};
  bool isOver = true;
  bool hasCheckpoint = false;  ///< whether `fit` keeps one of the run, or it came from one

  int64_t stride() const { return strideAt(steps); }
  void addStep(double loss);
  void addToHistory(Metrics metrics);
  int64_t epochsSinceBest() const { return history.empty() ? 0 : history.size() - bestEpoch - 1; }

 private:
  static int64_t strideAt(int64_t steps);
};

}  // namespace regrad
