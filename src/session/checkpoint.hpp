#pragma once

#include <filesystem>

#include "session/trainer.hpp"

// docs/training.md defines these files. Every later release must read what this one writes.

namespace regrad::session {

/// What a checkpoint holds, in the form that the session keeps.
struct Checkpoint {
  int64_t updates = 0;
  int64_t pending = 0;
  uint64_t seed = 0;
  std::optional<double> lr;
  RunRecord record;
  Tensors kept;
};

/// Rank 0 writes. It needs the others only where the state is sharded, or steps are pending.
void saveCheckpoint(const Trainer& trainer, const std::filesystem::path& path);
/// Every rank reads the file. Throws unless it fits the session.
Checkpoint readCheckpoint(const Trainer& trainer, const std::filesystem::path& path);
void restore(Trainer& trainer, Checkpoint checkpoint);

}  // namespace regrad::session
