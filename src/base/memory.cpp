#include "base/memory.hpp"

#include "base/error.hpp"
#include "base/ints.hpp"
#include "base/poison.hpp"
#include "base/system.hpp"

namespace regrad {

std::shared_ptr<std::byte> allocate(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool large = bytes >= kHugePage;
  // The kernel would grant such a block, and kill the process when it is touched.
  require(!large || bytes <= system::memoryBytes(),
          "out of memory: {} bytes are needed at once, which is more than this machine has", bytes);
  const size_t rounded = roundUp(std::max<int64_t>(bytes, 1), kAlignment);
  std::shared_ptr<std::byte> memory =
      system::allocateAligned(rounded, large ? kHugePage : kAlignment);
  require(memory != nullptr, "out of memory: cannot allocate {} bytes", bytes);
  if (large) system::preferHugePages(memory.get(), bytes / kHugePage * kHugePage);
  poison(memory.get() + bytes, rounded - bytes);
  return memory;
}

}  // namespace regrad
