#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

// Deals steps among streams, so that those that do not depend on each other can run side by side.

namespace regrad::backends::cuda {

/// Memory that a step uses. Different spaces never overlap.
struct Access {
  size_t space = 0;
  size_t begin = 0, end = 0;
  bool writes = false;
};

struct Assignment {
  size_t stream = 0;
  std::vector<size_t> awaited;  ///< earlier steps, of other streams
  bool isAwaited = false;
};

/// If each stream runs its steps in order, and each step waits as it is told, then any two steps of
/// which one writes what the other uses run in the order given.
std::vector<Assignment> assignStreams(std::span<const std::vector<Access>> steps, size_t streams);

}  // namespace regrad::backends::cuda
