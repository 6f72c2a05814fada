#include "base/memory.hpp"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/ints.hpp"

namespace regrad {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t machineBytes() {
  struct sysinfo info{};
  return sysinfo(&info) == 0 ? (info.totalram + info.totalswap) * info.mem_unit : SIZE_MAX;
}

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes) {
  const bool large = bytes >= kHugePage;
  // The kernel would grant such a block, and kill the process when it is touched.
  require(!large || bytes <= machineBytes(),
          "out of memory: {} bytes are needed at once, which is more than this machine has", bytes);
  void* memory = nullptr;
  const int status = posix_memalign(&memory, large ? kHugePage : kAlignment,
                                    roundUp(std::max<int64_t>(bytes, 1), kAlignment));
  require(status == 0, "out of memory: cannot allocate {} bytes", bytes);
  if (large) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::free};
}

}  // namespace regrad
