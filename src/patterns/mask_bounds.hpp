#pragma once

#include <cmath>

#include "ir/graph.hpp"

namespace regrad::rewrites {

/// What an element is known to lie between. One of which nothing is known may also be NaN.
struct Bounds {
  double low = -HUGE_VAL, high = HUGE_VAL;
};

/// For the keys up to each query's own position, and for those after it.
struct MaskBounds {
  Bounds earlier, later;
};

/// Of a mask of static shape that stretches to [..., queries, keys], with at least two keys.
MaskBounds boundsOfMask(Value mask, int64_t queries, int64_t keys);

}  // namespace regrad::rewrites
