#pragma once

#include <filesystem>

#include "session/trainer.hpp"

// docs/training.md defines these files. Every later release must read what this one writes.

namespace regrad::session {

/// Rank 0 writes. It needs the others only where the state is sharded, or steps are pending.
void saveCheckpoint(const Trainer& trainer, const std::filesystem::path& path);
/// Every rank reads the file.
void loadCheckpoint(Trainer& trainer, const std::filesystem::path& path);

}  // namespace regrad::session
