#pragma once

#include "ops/scan.hpp"

namespace regrad::ops {

/// A trip as it was built, which may read any value of its graph.
struct OpenLoop {
  int64_t start;  ///< the size of the graph before the parameters were made
  ScanOperands operands;
  ScanOperands parameters;
  Values results;
  ScanOptions options;
};

/// Adds a kScan. What the trip reads that is the same in all trips becomes an operand or a size.
const Node& addClosed(Graph& graph, Dim trips, const OpenLoop& loop);

}  // namespace regrad::ops
