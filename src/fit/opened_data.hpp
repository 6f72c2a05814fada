#pragma once

#include "fit/batches.hpp"
#include "fit/training_job.hpp"

// What the loops over whole data sets share. They take the trainer's lock for one batch at a time,
// and never hold it while the application's own code runs.

namespace regrad {

/// Data, cut into batches. A path or a frame is first opened to fit the trainer's model and loss.
/// Rows that all ranks have alike are split among them. Any other data is each rank's own.
/// All ranks make the same calls, and all throw if one does.
class OpenedData {
 public:
  enum class Use { training, evaluation };

  OpenedData(TrainingJob& job, const Data& data, int64_t batchSize, Use use);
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
  /// In inference mode.
  Metrics metrics() const;

 private:
  void open(const Data& data, int64_t batchSize, Use use);
  void shareAmongRanks(const Data& source, int64_t batchSize);
  void planBatch(Trainer::Function function, const Feed& batch) const;
  /// Modulo 2^64.
  uint64_t sumOverRanks(FunctionRef<uint64_t()> own) const;

  TrainingJob& job_;
  Trainer& trainer_;
  const TrainingState& state_;
  int64_t leastRows_ = 1;  ///< of a rank's batch
  bool isShared_ = false;  ///< whether the ranks split the same rows
  std::string refusal_;    ///< why the rows must stay whole and in order, if they must
  std::optional<Data> opened_;
  std::unique_ptr<Batches> batches_;
  int64_t rows_ = 0;
  int64_t count_ = 0;
  Feed none_;
};

void addTally(std::vector<double>& total, const Tensor& tally);

/// In inference mode, by default in batches that suit the model.
Metrics evaluateOn(TrainingJob& job, const Data& data, std::optional<int64_t> batchSize);

}  // namespace regrad
