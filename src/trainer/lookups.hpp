#pragma once

#include "ir/graph.hpp"

// Embedding tables, whose gradient is zero but in the rows that were looked up. Indices are as in
// ops/table_rows.hpp.

namespace regrad {

/// For each of `tables`, the indices of all lookups through which `loss` has a gradient for it.
/// Absent where it has one in any other way, or none, or where the table is absent.
Values lookupsOf(Value loss, const Values& tables);

/// How often each row of `takeRows(table, indices)` is among the indices: [rows, 1, ...].
Value timesLookedUp(Value table, Value indices);

/// Of `rows`, which are `takeRows(gradient, indices)`: a tensor with the norm of `gradient`.
Value countedOnce(Value rows, Value gradient, Value indices);

/// Whether each row holds anything but zeros: [rows, 1, ...].
Value nonZeroRows(Value gradient);

/// `gradient`, with a trace in each row that was looked up, too faint to move a weight. Sums over
/// batches and ranks then still tell those rows from the others.
Value withRowsMarked(Value gradient, Value indices);

}  // namespace regrad
