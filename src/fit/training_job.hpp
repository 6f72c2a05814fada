#pragma once

#include <set>

#include "fit/run_record.hpp"
#include "regrad/files.hpp"
#include "trainer/trainer.hpp"

namespace regrad {

/// A trainer, and what the loops over data remember from call to call. The trainer's lock guards
/// all.
struct TrainingJob {
  TrainingJob(const Model& model, const TrainingOptions& options, comm::World& world);

  /// The model and the data, as files that no call of the session may destroy.
  detail::FileUses files() const;
  /// Throws where writing `path` would destroy one of those.
  void requireSpare(const std::string& role, const std::filesystem::path& path) const;

  void saveCheckpoint(const std::filesystem::path& path) const;
  /// Changes nothing. Throws unless the file fits the session.
  std::pair<Checkpoint, RunRecord> readCheckpoint(const std::filesystem::path& path) const;
  Checkpoint readAdapter(const std::filesystem::path& path) const;
  void restore(std::pair<Checkpoint, RunRecord> stored);

  Trainer trainer;
  RunRecord record;
  std::set<std::filesystem::path> dataFiles;
  detail::FileUses modelFiles;
};

/// Trains for whole epochs. Unlike the rest, it takes the lock itself, a batch at a time.
std::vector<Metrics> fitEpochs(TrainingJob& job, const Data& data, const FitOptions& options);
/// One step on each batch, likewise.
std::map<std::string, std::vector<Tensor>> takeSteps(TrainingJob& job, const Data& data,
                                                     const StepsOptions& options);

}  // namespace regrad
