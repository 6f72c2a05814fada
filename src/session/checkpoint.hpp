#pragma once

#include <filesystem>

#include "session/trainer.hpp"

// docs/training.md defines these files. Every later release must read what this one writes.

namespace regrad::session {

void saveCheckpoint(const Trainer& trainer, const std::filesystem::path& path);
void loadCheckpoint(Trainer& trainer, const std::filesystem::path& path);

}  // namespace regrad::session
