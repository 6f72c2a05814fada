#pragma once

#include "task/task.hpp"
#include "trainer/stored_file.hpp"

// docs/checkpoints.md defines these files. Every later release must read what this one writes.

namespace regrad {

/// What a checkpoint holds, in the form that the session keeps.
struct Checkpoint {
  int64_t updates = 0;
  int64_t pending = 0;
  uint64_t seed = 0;
  std::optional<double> lr{};
  Tensors kept{};
  Tensors best{};    ///< a snapshot, under early stopping
  StoredFile run{};  ///< the tensors under "fit:", unread
  /// The state that all this is for, where the file trained other weights than the session does.
  std::shared_ptr<TrainingState> state{};
  std::optional<Task> task{};
  train::LbfgsMemory lbfgs{};
};

/// Rank 0 writes. It needs the others only where the state is sharded, or steps are pending.
void saveCheckpoint(const TrainingState& state, const Task& task, const std::filesystem::path& path,
                    Tensors run, const Tensors& best);
/// Every rank reads the file. Throws unless it fits the session.
Checkpoint readCheckpoint(const TrainingState& state, const std::filesystem::path& path);

void saveAdapter(const TrainingState& state, const Task& task, const std::filesystem::path& path);
/// Fills `kept`, `state` and `task` alone.
Checkpoint readAdapter(const TrainingState& state, const std::filesystem::path& path);

}  // namespace regrad
