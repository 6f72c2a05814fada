#pragma once

#include <cstddef>
#include <memory>

namespace regrad {

/// A cache line, and the widest vector.
constexpr size_t kAlignment = 64;

/// The distance between memories of so many bytes that different threads write. A core fetches
/// ahead of what it touches, by up to a page, and would keep taking the lines of its neighbour.
constexpr size_t spacedOut(size_t bytes) {
  constexpr size_t kGap = 4096;
  return (bytes + kAlignment - 1) / kAlignment * kAlignment + kGap;
}

/// Unset memory aligned to kAlignment; large blocks ask for huge pages. Throws an Error for more
/// than the machine has.
std::shared_ptr<std::byte> allocate(size_t bytes);

}  // namespace regrad
