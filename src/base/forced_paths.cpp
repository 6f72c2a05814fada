#include "base/forced_paths.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "base/error.hpp"

namespace regrad {
namespace {

/// In the order of Path.
constexpr std::array kNames = {"tables",    "slabs",    "bands",    "remaking",   "recomputation",
                               "placement", "winograd", "overlaps", "packing",    "blocks",
                               "parts",     "threads",  "assembly", "prefetching"};

thread_local const ForcedPaths* current = nullptr;

uint32_t bitOf(Path path) { return 1U << static_cast<int>(path); }

}  // namespace

ForcedPaths::ForcedPaths() {
  const char* list = std::getenv("REGRAD_FORCE_PATHS");
  if (list == nullptr) return;
  std::istringstream names(list);
  for (std::string name; std::getline(names, name, ',');) {
    const auto found = std::ranges::find(kNames, name);
    if (found == kNames.end()) {
      fail("REGRAD_FORCE_PATHS lists '{}', but the paths are {}", name,
           quotedList({kNames.begin(), kNames.end()}, kNames.size()));
    }
    forced_ |= bitOf(static_cast<Path>(found - kNames.begin()));
  }
}

ForcedPaths::Scope::Scope(const ForcedPaths* paths) : outer_(std::exchange(current, paths)) {}

ForcedPaths::Scope::~Scope() { current = outer_; }

std::set<std::string> ForcedPaths::takeForcedWarnings() {
  std::set<std::string> warnings;
  for (size_t i = 0; i < kNames.size(); ++i) {
    if ((taken_ & bitOf(static_cast<Path>(i))) == 0) continue;
    warnings.insert(fmt::format("REGRAD_FORCE_PATHS forced a slower path: {}", kNames[i]));
  }
  taken_ = 0;
  return warnings;
}

bool isForced(Path path) { return current != nullptr && (current->forced_ & bitOf(path)) != 0; }

bool takenByForce(Path path) {
  if (!isForced(path)) return false;
  current->taken_ |= bitOf(path);
  return true;
}

}  // namespace regrad
