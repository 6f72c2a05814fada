#pragma once

#include "session/batches.hpp"
#include "session/trainer.hpp"

// What the loops over whole data sets share. They take the engine's mutex for one batch at a time,
// and never hold it while the application's own code runs.

namespace regrad::session {

/// Data, opened to fit the trainer's model and loss where it is a path, and cut into batches.
class OpenedData {
 public:
  OpenedData(Trainer& trainer, const Data& data, int64_t batchSize);
  OpenedData(const OpenedData&) = delete;
  OpenedData& operator=(const OpenedData&) = delete;

  Batches* operator->() const { return batches_.get(); }
  /// Plans the first and the last batch of rows, so that neither fails after an epoch of work.
  void planAhead(Program Trainer::Programs::* program) const;
  /// In inference mode.
  Metrics metrics() const;

 private:
  Trainer& trainer_;
  std::optional<Data> opened_;
  std::unique_ptr<Batches> batches_;
};

/// The size of a batch's first axis.
int64_t rowsOf(const Feed& batch);
/// Adds the result Trainer::kTally to `total`.
void addTally(std::vector<double>& total, const Tensors& results);

}  // namespace regrad::session
