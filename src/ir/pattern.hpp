#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/rewriter.hpp"

namespace regrad {

/// A named rewrite. It matches a node, builds a replacement and returns it; it never edits.
struct Pattern {
  enum class Use { mandatory, byDefault, onRequest };

  std::string_view name;
  Use use;
  std::vector<const Primitive*> roots;  ///< the ops that it may match
  std::function<Replacement(const Node&)> apply;
  std::string_view summary;
};

/// How often each named rule was applied: lowerings, gradients and patterns.
using RuleCounts = std::map<std::string, int64_t>;

/// Patterns, by the ops that they may match.
class PatternSet {
 public:
  PatternSet() = default;
  explicit PatternSet(std::vector<Pattern> patterns);

  /// The rule for a Rewriter that tries the patterns in their order, and counts each success.
  /// It borrows the set and the counts.
  Rewriter::Rule rule(RuleCounts& counts) const;

 private:
  std::vector<Pattern> patterns_;
  std::unordered_map<const Primitive*, std::vector<size_t>> byRoot_;
};

}  // namespace regrad
