#include "ir/pattern.hpp"

#include <unordered_map>

namespace regrad {

Rewriter::Rule patternRule(std::span<const Pattern> patterns, RuleCounts& counts) {
  std::unordered_map<const Primitive*, std::vector<const Pattern*>> byRoot;
  for (const Pattern& pattern : patterns) {
    for (const Primitive* root : pattern.roots) byRoot[root].push_back(&pattern);
  }
  return [byRoot = std::move(byRoot), &counts](const Node& node) -> Replacement {
    const auto found = byRoot.find(&node.op());
    if (found == byRoot.end()) return std::nullopt;
    for (const Pattern* pattern : found->second) {
      if (Replacement replacement = pattern->apply(node)) {
        ++counts[std::string(pattern->name)];
        return replacement;
      }
    }
    return std::nullopt;
  };
}

}  // namespace regrad
