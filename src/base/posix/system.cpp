#include "base/system.hpp"

#include <dlfcn.h>
#include <fnmatch.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>

#include "base/cpu_features.hpp"

namespace regrad::system {

bool usesMicrosoftCalls() { return false; }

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

void* openLibrary(const char* name, bool global) {
  return dlopen(name, RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
}

void* findSymbol(void* library, const char* name) { return dlsym(library, name); }

bool matchesGlob(const std::string& glob, const std::string& text) {
  return fnmatch(glob.c_str(), text.c_str(), FNM_NOESCAPE) == 0;
}

}  // namespace regrad::system
