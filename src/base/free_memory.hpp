#pragma once

#include <cstdint>

namespace regrad::system {

/// The bytes that this process can yet take without swapping: the least that the machine, its
/// cgroup and its resource limits leave. Pages of files count as free, since they can be read
/// again.
uint64_t freeMemoryBytes();

}  // namespace regrad::system
