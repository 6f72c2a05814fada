#pragma once

#include "ir/graph.hpp"

// Indices are int32 or int64. One from -size to -1 counts from the end, and one outside
// [-size, size) is an error when it is used.

namespace regrad::ops {

extern const Primitive kGather;   ///< (x, indices); "axis"
extern const Primitive kScatter;  ///< (x, indices, updates); "axis", "combine"

/// result[i, k, j] = x[i, indices[i, k, j], j]. The indices have the rank of `x`, and on each other
/// axis its size or 1.
Value gather(Value x, Value indices, int64_t axis);
/// NumPy's take: the axes of `indices` stand in the place of `axis`.
Value take(Value x, Value indices, int64_t axis);

enum class Combine { replace, add, multiply, min, max };

/// `x`, with each update combined in order into the element that `gather` would read for it.
Value scatter(Value x, Value indices, Value updates, int64_t axis, Combine combine);
Combine combineOf(const Node& scatter);

}  // namespace regrad::ops
