#pragma once

#include <optional>

#include "ir/pattern.hpp"
#include "ops/scan.hpp"
#include "plan/plan.hpp"

namespace regrad::plan {

/// The body of a loop for one set of shapes, which serves any number of trips. The results of its
/// plan are what a trip collects, and its updates take the state to the next.
struct PlannedBody : ops::ScanBody {
  Graph graph;
  std::optional<Plan> plan;  ///< the `index` of each of its inputs is the operand's
  RuleCounts counts;
  /// Unless it is empty, each trip lowers these to the times of its steps.
  mutable std::vector<double> seconds;
};

/// Null unless the node is a loop that is planned.
inline const PlannedBody* plannedBodyOf(const Node& node) {
  return dynamic_cast<const PlannedBody*>(bodyIn(node));
}

/// Whether the input of a loop is walked, and each of its rows is dense.
bool isWalkedInPlace(const Node& scan, size_t input, const ops::Layout& layout);

/// The same computation, in which a loop that keeps a history for another is cut into about the
/// square root of its trips, and so is the other. A piece's history can then be dropped and made
/// again like any activation. No bit of a result changes.
Computation withLoopsInPieces(const Computation& computation);

}  // namespace regrad::plan
