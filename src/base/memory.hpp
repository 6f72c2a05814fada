#pragma once

#include <cstddef>
#include <memory>

namespace regrad {

/// A cache line, and the widest vector.
constexpr size_t kAlignment = 64;

/// Unset memory aligned to kAlignment; large blocks ask for huge pages. Throws an Error for more
/// than the machine has.
std::shared_ptr<std::byte> allocate(size_t bytes);

}  // namespace regrad
