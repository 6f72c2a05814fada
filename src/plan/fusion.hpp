#pragma once

#include <vector>

#include "plan/backend.hpp"
#include "plan/uses.hpp"

namespace regrad::plan {

/// The nodes that one step computes. A cheap element-wise node may be in several groups.
struct Group {
  bool fused = false;
  bool updating = false;  ///< whether only the updates need it
  std::vector<const Node*> nodes;
  Values inputs;
  Values outputs;
};

/// Cuts a computation into steps, in the order to run them: those for the results, then those for
/// the updates. Views are in no group. Without `fuse`, each group is a single node.
std::vector<Group> groupNodes(const Computation& computation, const Uses& uses,
                              const Backend& backend, bool fuse);

}  // namespace regrad::plan
