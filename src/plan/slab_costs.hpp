#pragma once

#include "plan/fusion.hpp"

// Costs are in the time that moving a byte to or from memory takes.

namespace regrad::plan {

/// Whether a tensor is too large to be still in cache for the next kernel.
bool isLarge(Value tensor);

/// Whether a node cannot run on slabs, or would crowd them out of the cache with a weight.
bool shunsSlabs(const Node& node);

/// The traffic of a group that runs by itself.
double trafficOf(const Group& group);

struct PricedCut {
  Cut cut;
  double cost;  ///< its traffic, and what slabs add: rows computed twice, weights read again
};

/// The cut for the nodes and outputs of `group`, which is made of `parts`.
std::optional<PricedCut> cutFor(const Group& group, const std::vector<const Group*>& parts);

}  // namespace regrad::plan
