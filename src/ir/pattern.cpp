#include "ir/pattern.hpp"

namespace regrad {

PatternSet::PatternSet(std::vector<Pattern> patterns) : patterns_(std::move(patterns)) {
  for (size_t i = 0; i < patterns_.size(); ++i) {
    for (const Primitive* root : patterns_[i].roots) byRoot_[root].push_back(i);
  }
}

Rewriter::Rule PatternSet::rule(RuleCounts& counts) const {
  return [this, &counts](const Node& node) -> Replacement {
    const auto found = byRoot_.find(&node.op());
    if (found == byRoot_.end()) return std::nullopt;
    for (const size_t i : found->second) {
      if (Replacement replacement = patterns_[i].apply(node)) {
        ++counts[std::string(patterns_[i].name)];
        return replacement;
      }
    }
    return std::nullopt;
  };
}

}  // namespace regrad
