#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/plan.hpp"

// Deals steps among streams, so that those that do not depend on each other can run side by side.

namespace regrad::backends::cuda {

/// Memory that a step uses. Different spaces never overlap.
struct Access {
  size_t space = 0;
  size_t begin = 0, end = 0;
  bool writes = false;
};

/// The arena is space 0, and each input and result is one of its own. A constant has no bytes.
Access accessTo(const plan::Buffer& buffer, bool writes);

/// For each step, the latest first, earlier ones that it must follow: one of the two writes what
/// the other uses. It need follow no other but through these.
std::vector<std::vector<int64_t>> dependenciesOf(std::span<const std::vector<Access>> steps);

struct Assignment {
  size_t stream = 0;
  std::vector<size_t> awaited;  ///< earlier steps, of other streams
  bool isAwaited = false;
};

/// If each stream runs its steps in order, and each step waits as it is told, then any two steps of
/// which one writes what the other uses run in the order given.
std::vector<Assignment> assignStreams(std::span<const std::vector<Access>> steps, size_t streams);

}  // namespace regrad::backends::cuda
