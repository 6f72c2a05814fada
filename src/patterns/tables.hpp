#pragma once

#include <vector>

#include "base/forced_paths.hpp"
#include "ir/pattern.hpp"

// The optimising patterns. Within a table, the first that matches a node is applied.

namespace regrad::rewrites {

/// Whether a rewrite serves all shapes of a feed, or is repeated for each.
enum class Phase { forAllShapes, forOneShape };

/// Whether a constant of so many elements is worth a thought before it is made.
inline bool isLargeTable(int64_t count) {
  return count > int64_t{1} << 16 || (count > 8 && takenByForce(Path::tables));
}

/// Removes and simplifies ops. It runs beside each of the other two.
std::vector<Pattern> algebra(Phase phase = Phase::forAllShapes);
/// Makes convolutions cheaper. It runs wherever `algebra` does.
std::vector<Pattern> convolutions();
/// Finds composites in the pieces that exporters leave. It runs first, and never after a composite
/// is expanded, which it would undo.
std::vector<Pattern> recognition();
/// For the norms that `recognition` leaves, and so after it.
std::vector<Pattern> deviations();
/// Moves transposes, reshapes and broadcasts down the graph, where they meet and cancel.
std::vector<Pattern> layout();
/// Makes less work round a max pool: before differentiation, and after it.
std::vector<Pattern> pools();
std::vector<Pattern> poolGradients();
/// Spares the rows of a table that are not looked up, in the last rewrite.
std::vector<Pattern> lookups();

/// On a device that has matrix units: the first before differentiation, and the others in the last
/// rewrite.
std::vector<Pattern> flatProducts();
std::vector<Pattern> paddedProducts();
std::vector<Pattern> lateWidening();
/// For the last rewrite alone. These make only nodes for which `hasKernel` holds.
Pattern sharedHeads(std::function<bool(const Node&)> hasKernel);
Pattern maskAsRule(std::function<bool(const Node&)> hasKernel);
Pattern tiledAttention(std::function<bool(const Node&)> hasKernel);
/// Replaces each composite for which `wanted` holds by its definition.
Pattern expansion(std::function<bool(const Node&)> wanted);

}  // namespace regrad::rewrites
