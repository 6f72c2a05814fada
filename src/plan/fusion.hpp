#pragma once

#include <optional>
#include <vector>

#include "plan/backend.hpp"
#include "plan/uses.hpp"

namespace regrad::plan {

/// A slab is so many samples along the first axis, or else a band of one sample along the second.
struct Cut {
  int64_t samples = 1;
  int64_t bands = 1;
  int64_t rows = 0;    ///< of a band of the lowest tensor
  int64_t height = 0;  ///< of that tensor

  /// The number of axes that are cut.
  int64_t depth() const { return bands > 1 ? 2 : 1; }
};

/// The nodes that one step computes. A cheap element-wise node may be in several groups.
struct Group {
  bool fused = false;
  bool updating = false;  ///< whether only the updates need it
  Nodes nodes;
  Values inputs;
  Values outputs;
  std::optional<Cut> cut{};  ///< set where it runs slab by slab
};

/// Whether a tensor is so large that a later reader will find it in memory, and not in a cache.
bool outgrowsCache(Value tensor);

/// Whether element-wise nodes cost less to compute again than a pass over memory does.
bool isCheap(const Nodes& nodes, int costOfAPass = kCostOfAPass);

/// Whether an element-wise node or a sum reads or gives float64.
bool touchesFloat64(const Node& node);

/// Cuts a computation into steps, in the order to run them: those for the results, then those for
/// the updates. Views are in no group. Without `fuse`, each group is a single node.
std::vector<Group> groupNodes(const Uses& uses, const Backend& backend, bool fuse);

}  // namespace regrad::plan
