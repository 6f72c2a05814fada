#include "base/system.hpp"

#include <dlfcn.h>
#include <fnmatch.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>

#include "base/cgroup.hpp"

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

int forkDepth() {
  static std::atomic<int> depth = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth.load(std::memory_order_relaxed);
}

std::shared_ptr<std::byte> allocateAligned(size_t bytes, size_t alignment) {
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) return nullptr;
  return {static_cast<std::byte*>(memory), std::free};
}

void preferHugePages(void* memory, size_t bytes) { madvise(memory, bytes, MADV_HUGEPAGE); }

void* openLibrary(const char* name, bool global) {
  return dlopen(name, RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
}

void* findSymbol(void* library, const char* name) { return dlsym(library, name); }

bool matchesGlob(const std::string& glob, const std::string& text) {
  return fnmatch(glob.c_str(), text.c_str(), FNM_NOESCAPE) == 0;
}

}  // namespace regrad::system
