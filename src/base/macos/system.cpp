#include "base/system.hpp"

#include <mach-o/dyld.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <numeric>

#include "base/cpu_features.hpp"
#include "base/free_memory.hpp"
#include "base/host.hpp"
#include "base/loader.hpp"

namespace regrad {
namespace {

/// 0 where there is none. One of 32 bits fills the low half.
int64_t setting(const char* name) {
  int64_t value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

// There are no affinity masks.
std::vector<int> allowedCores() {
  std::vector<int> cores(system::cores());
  std::iota(cores.begin(), cores.end(), 0);
  return cores;
}

void atExit(std::function<void(int)> handler) {
  static std::vector<std::shared_ptr<void>> atTheEnd;
  atTheEnd.emplace_back(nullptr, [handler = std::move(handler), process = getpid()](void*) {
    if (process == getpid()) handler(0);
  });
}

int64_t system::cores() { return std::max<int64_t>(setting("hw.activecpu"), 1); }

// Swap has no size of its own: it grows while the disk has room.
size_t system::memoryBytes() { return setting("hw.memsize"); }

// The level is the percentage that is free, or can be freed.
uint64_t system::freeMemoryBytes() {
  const int64_t level = setting("kern.memorystatus_level");
  return memoryBytes() / 100 * (level > 0 ? level : 100);
}

// The cores of a cluster share one.
int64_t system::secondLevelCacheBytes() {
  const int64_t sharing = setting("hw.perflevel0.cpusperl2");
  return sharing > 0 ? setting("hw.perflevel0.l2cachesize") / sharing : setting("hw.l2cachesize");
}

bool system::hasArmDotProduct() { return setting("hw.optional.arm.FEAT_DotProd") != 0; }

void system::preferHugePages(void* /*memory*/, size_t /*bytes*/) {}

// The loader does not look in Homebrew's folder.
std::string system::libraryFile(const std::string& name) {
  const size_t suffix = name.find(".so.");
  if (suffix == std::string::npos) return name;
  const std::string file = name.substr(0, suffix) + name.substr(suffix + 3) + ".dylib";
  const std::string brewed = "/opt/homebrew/lib/" + file;
  return access(brewed.c_str(), R_OK) == 0 ? brewed : file;
}

std::filesystem::path system::fileOfProgram() {
  std::array<char, PATH_MAX> name{};
  uint32_t size = name.size();
  _NSGetExecutablePath(name.data(), &size);
  std::error_code unknown;
  return std::filesystem::canonical(name.data(), unknown);
}

}  // namespace regrad
