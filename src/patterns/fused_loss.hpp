#pragma once

#include <span>

#include "ir/pattern.hpp"

namespace regrad::rewrites {

constexpr std::string_view kFusedLossName = "FuseLossWithProjection";

/// Whether there is a cross-entropy over so many classes that its logits may be worth sparing.
bool hasManyClasses(std::span<const Node* const> nodes);

/// Rebuilds differentiated `results`, of static shapes, in another graph. Where a cross-entropy
/// reads a large product, all that reads those logits or their gradient becomes one ops::kInChunks,
/// so that neither is ever whole. That takes knowing all of a value's users, so it is a pass, not a
/// Pattern. Nodes run in the order in which they are made, which only a new graph can keep.
Values withFusedLosses(const Values& results, Graph& target, Rewriter::Rule rule,
                       RuleCounts& counts);

}  // namespace regrad::rewrites
