#pragma once

#include <span>
#include <vector>

#include "ir/value_map.hpp"
#include "plan/plan.hpp"

namespace regrad::plan {

/// The nodes of a computation, and who reads each value.
class Uses {
 public:
  explicit Uses(const Computation& computation);

  /// Oldest first.
  const std::vector<const Node*>& nodes() const { return nodes_; }
  /// Whether the value leaves the computation, as a result or an update.
  bool isKept(Value value) const { return entries_.of(value).isKept; }
  /// Whether the results need the node, and not only the updates.
  bool isForResults(const Node& node) const { return entries_.of(node.output()).isForResults; }
  /// Each user once, oldest first.
  std::span<const Node* const> usersOf(Value value) const { return entries_.of(value).users; }

 private:
  struct Entry {
    SmallVector<const Node*, 2> users;
    bool isKept = false;
    /// These two are set for the first result of a node.
    bool isReached = false, isForResults = false;
  };

  std::vector<const Node*> nodes_;
  ValueMap<Entry> entries_;
};

}  // namespace regrad::plan
