#pragma once

#include "fit/evaluation.hpp"
#include "fit/training_job.hpp"

// What the loops over whole data sets share. They take the trainer's lock for one batch at a time,
// and never hold it while the application's own code runs.

namespace regrad {

// All ranks make the same calls, and all throw if one does.

/// Gives the session back the task that it has now, unless it is dismissed: data that was refused
/// decides nothing.
class TaskGuard {
 public:
  explicit TaskGuard(Trainer& trainer);
  TaskGuard(const TaskGuard&) = delete;
  TaskGuard& operator=(const TaskGuard&) = delete;
  ~TaskGuard();
  void dismiss() { before_.reset(); }

 private:
  Trainer& trainer_;
  std::optional<Task> before_;
};

/// Reads data through the session's task, which learns from data for training. It settles the loss
/// where the data can be looked at ahead.
std::shared_ptr<const ReadData> readFor(TrainingJob& job, const Data& data, DatasetOptions options,
                                        Use use);

/// Data, cut into batches. Rows that all ranks have alike are split among them. Any other data is
/// each rank's own.
class OpenedData {
 public:
  /// It takes the listed rows, or else all.
  OpenedData(Trainer& trainer, std::shared_ptr<const ReadData> read, int64_t batchSize, Use use,
             Ints listed = {});
  OpenedData(const OpenedData&) = delete;
  OpenedData& operator=(const OpenedData&) = delete;

  /// As in Batches, for all ranks together.
  int64_t rows() const { return rows_; }
  int64_t count() const { return count_; }
  uint64_t digest() const;
  /// Of this batch and those that the other ranks have with it.
  uint64_t digestOf(const Feed& batch) const;
  void begin(Pass pass) const;
  /// An empty feed where only other ranks have a batch.
  const Feed* next() const;

  /// Plans the first and the last batch of rows, so that neither fails after an epoch of work.
  void planAhead(Trainer::Function function) const;
  Evaluation evaluate(const MetricRequest& request,
                      const std::function<void(const Progress&)>& callback = {}) const;

 private:
  void shareAmongRanks(int64_t batchSize);
  void planBatch(Trainer::Function function, const Feed& batch) const;
  /// Modulo 2^64.
  uint64_t sumOverRanks(FunctionRef<uint64_t()> own) const;

  Trainer& trainer_;
  const TrainingState& state_;
  int64_t leastRows_ = 1;  ///< of a rank's batch
  bool isShared_ = false;  ///< whether the ranks split the same rows
  std::string refusal_;    ///< why the rows must stay whole and in order, if they must
  std::shared_ptr<const ReadData> read_;
  Ints listed_;
  std::unique_ptr<Batches> batches_;
  int64_t rows_ = 0;
  int64_t count_ = 0;
  Feed none_;
};

/// In inference mode, by default in batches that suit the model.
Metrics evaluateOn(TrainingJob& job, const Data& data, const EvaluateOptions& options);

}  // namespace regrad
