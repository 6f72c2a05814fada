#include "patterns/added.hpp"

#include <mutex>

namespace regrad::rewrites {
namespace {

struct AddedPatterns {
  std::mutex mutex;
  std::map<std::string, Pattern> byName;
};

AddedPatterns& addedPatterns() {
  static AddedPatterns all;
  return all;
}

}  // namespace

std::vector<Pattern> added() {
  const std::scoped_lock lock(addedPatterns().mutex);
  std::vector<Pattern> patterns;
  for (const auto& [name, pattern] : addedPatterns().byName) patterns.push_back(pattern);
  return patterns;
}

bool setAdded(const std::string& name, std::optional<Pattern> pattern) {
  std::map<std::string, Pattern>::node_type former;  // it is destroyed outside the lock
  const std::scoped_lock lock(addedPatterns().mutex);
  former = addedPatterns().byName.extract(name);
  if (pattern) addedPatterns().byName.emplace(name, std::move(*pattern));
  return !former.empty();
}

}  // namespace regrad::rewrites
