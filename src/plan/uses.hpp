#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plan/plan.hpp"

namespace regrad::plan {

/// The nodes of a computation, and who reads each value.
class Uses {
 public:
  explicit Uses(const Computation& computation) : nodes_(nodesBehind(computation.values())) {
    for (const Value value : computation.values()) kept_.insert(value);
    for (const Node* node : nodes_) {
      for (const Value input : node->inputs()) {
        std::vector<const Node*>& users = users_[input];
        if (users.empty() || users.back() != node) users.push_back(node);
      }
    }
  }

  /// Oldest first.
  const std::vector<const Node*>& nodes() const { return nodes_; }
  /// Whether the value leaves the computation, as a result or an update.
  bool isKept(Value value) const { return kept_.contains(value); }
  /// Each user once.
  std::span<const Node* const> usersOf(Value value) const {
    const auto found = users_.find(value);
    return found == users_.end() ? std::span<const Node* const>() : found->second;
  }

 private:
  std::vector<const Node*> nodes_;
  std::unordered_set<Value> kept_;
  std::unordered_map<Value, std::vector<const Node*>> users_;
};

}  // namespace regrad::plan
