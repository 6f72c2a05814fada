#include "base/system.hpp"

#include <sched.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/linux/cgroup.hpp"
#include "base/loader.hpp"

namespace regrad::system {

int64_t cores() {
  cpu_set_t mask;
  const int64_t count = sched_getaffinity(0, sizeof mask, &mask) == 0
                            ? CPU_COUNT(&mask)
                            : std::thread::hardware_concurrency();
  return std::clamp<int64_t>(count, 1, cgroupCores());
}

size_t memoryBytes() {
  static const size_t bytes = [] {
    struct sysinfo info{};
    if (sysinfo(&info) != 0) return cgroupMemory(SIZE_MAX, 0);
    return cgroupMemory(info.totalram * info.mem_unit, info.totalswap * info.mem_unit);
  }();
  return bytes;
}

int64_t secondLevelCacheBytes() { return std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 0); }

void preferHugePages(void* memory, size_t bytes) { madvise(memory, bytes, MADV_HUGEPAGE); }

std::string libraryFile(const std::string& name) { return name; }

std::filesystem::path fileOfProgram() {
  std::error_code unknown;
  return std::filesystem::canonical("/proc/self/exe", unknown);
}

}  // namespace regrad::system
