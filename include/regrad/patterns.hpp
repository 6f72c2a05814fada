#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace regrad {

struct PatternInfo {
  std::string name;
  bool enabled = false;  ///< at the level "default"
  bool mandatory = false;
  std::string summary;
};

/// Every named rule that rewrites a graph: lowerings, gradients and optimisations.
std::vector<PatternInfo> patterns();

struct PatternChoices {
  std::vector<std::string> enable{};
  std::vector<std::string> disable{};
};

/// The patterns that a session applies.
class Patterns {
 public:
  Patterns() : Patterns("default") {}
  /// `level` is "minimal" (the mandatory patterns), "default" or "all". Throws on an unknown name,
  /// and on disabling a mandatory pattern.
  explicit Patterns(const std::string& level, const PatternChoices& choices = {});

  bool enabled(const std::string& name) const;

 private:
  std::map<std::string, bool> enabled_;
};

/// How the plan that a session ran last came to be.
struct Report {
  std::map<std::string, std::int64_t> patterns;  ///< times applied, from lowering on
  std::string graph;                             ///< the optimised graph, as text
  std::size_t arena_bytes = 0;
};

}  // namespace regrad
