#pragma once

#include <cstdint>
#include <filesystem>

namespace regrad::system {

/// The bytes that this process can yet take without swapping: the least that the machine, its
/// cgroup and its resource limits leave. Pages of files count as free, since they can be read
/// again. `root` is where /proc and /sys are.
uint64_t freeMemoryBytes(const std::filesystem::path& root = "/");

}  // namespace regrad::system
