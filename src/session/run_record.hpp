#pragma once

#include <vector>

#include "regrad/fit.hpp"

namespace regrad::session {

/// How far a run of `fit` has come: all that it takes to go on from there.
struct RunRecord {
  /// The session's passes over data before this one. With the seed, it decides the order of rows.
  int64_t pass = 0;
  int64_t epochs = 0;  ///< these three are what the run was called with; ready batches have 0 rows
  int64_t rows = 0;
  int64_t batchSize = 0;

  int64_t batch = 0;  ///< these two are of the epoch under way
  std::vector<double> tally{};

  std::vector<Metrics> history{};
  std::vector<int64_t> ends{};  ///< the step at which each epoch ended
  int64_t steps = 0;
  /// The sums of the loss over runs of `stride()` steps, the last of which may be short.
  std::vector<double> curve{};
  /// Under early stopping, the session's tensors at the end of the best epoch, by their keys.
  Tensors best{};
  bool isOver = true;

  int64_t stride() const { return strideAt(steps); }
  void addStep(double loss);
  /// The epochs since the one with the lowest "val_loss", or else "loss".
  int64_t epochsSinceBest() const;

 private:
  static int64_t strideAt(int64_t steps);
};

}  // namespace regrad::session
