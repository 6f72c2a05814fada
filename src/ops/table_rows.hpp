#pragma once

#include "ir/graph.hpp"

// Work on the rows of a table that were looked up. Indices are int64 [count, 1, ...] with the rank
// of the table, as `gather` takes them on axis 0. They may repeat, and may be negative.

namespace regrad::ops {

extern const Primitive kTakeRows;  ///< (table, indices); dims: the rows of the result
extern const Primitive kPutRows;   ///< (table, indices, rows)
extern const Primitive kPlaces;    ///< (indices, list); "size"

/// Whether a gather or scatter picks whole rows of its first axis.
bool picksRows(const Node& node);

/// The rows at `indices`. Where those are so many that a pass over all rows costs less, it is the
/// whole table instead. Each shape of the feed settles that for itself.
Value takeRows(Value table, Value indices);
/// `table` with `rows` in the places that `takeRows` reads. The last of a repeated row counts.
Value putRows(Value table, Value indices, Value rows);

/// For each of `indices`, the last position in `list` of the same row of a table of `size` rows;
/// the length of `list` if there is none.
Value placesIn(Value indices, Value list, int64_t size);

}  // namespace regrad::ops
