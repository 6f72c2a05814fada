#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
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

/// The rule for a Rewriter that tries `patterns` in their order, and counts each success.
/// It borrows the patterns and the counts.
Rewriter::Rule patternRule(std::span<const Pattern> patterns, RuleCounts& counts);

}  // namespace regrad
