#include "base/free_memory.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>

#include "base/linux/cgroup.hpp"

namespace regrad::system {
namespace {

/// From a line such as "MemAvailable:  1024 kB".
std::optional<uint64_t> bytesListed(const char* file, const std::string& name) {
  std::ifstream words(file);
  for (std::string word; words >> word;) {
    if (uint64_t kibibytes = 0; word == name + ":" && words >> kibibytes) return kibibytes << 10;
  }
  return std::nullopt;
}

}  // namespace

uint64_t freeMemoryBytes() {
  const auto leftOf = [&](uint64_t limit, const std::string& used) {
    return limit - std::min(limit, bytesListed("/proc/self/status", used).value_or(0));
  };
  const auto limitOn = [](auto resource) -> uint64_t {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
  };
  return std::min({bytesListed("/proc/meminfo", "MemAvailable").value_or(INT64_MAX),
                   leftOf(cgroupMemory(INT64_MAX, 0), "RssAnon"),
                   leftOf(limitOn(RLIMIT_DATA), "VmData"), leftOf(limitOn(RLIMIT_AS), "VmSize")});
}

}  // namespace regrad::system
