#pragma once

#include <cstdint>
#include <filesystem>

// The tightest limits of this process's control groups, of version 1 or 2, and of all groups above
// them. `root` is where /proc and /sys are.

namespace regrad::system {

/// The quota of processor time, rounded up to whole cores; INT64_MAX where there is none.
int64_t cgroupCores(const std::filesystem::path& root = "/");

/// What is allowed of a machine's `memory` and `swap` together, in bytes.
uint64_t cgroupMemory(uint64_t memory, uint64_t swap, const std::filesystem::path& root = "/");

}  // namespace regrad::system
