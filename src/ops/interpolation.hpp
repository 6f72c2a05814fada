#pragma once

#include "ir/graph.hpp"

// Weighted sums of the elements at given positions.

namespace regrad::ops {

/// (x, positions, weights); "axis": y[r] = the sum over t of x[positions[t, r]] weights[t, r].
/// Positions are int64 [taps, results], within that axis. The weights take no gradient.
extern const Primitive kInterpolate;
/// (dy, positions, weights); "axis"; dims: the size of x on that axis
extern const Primitive kInterpolateGrad;
/// (table[rows, width], then positions and weights for each tap, all of one shape) -> [..., width]:
/// the weighted sum of those rows. A tap whose position is negative adds nothing.
extern const Primitive kBlendRows;

Value interpolate(Value x, Value positions, Value weights, int64_t axis);

}  // namespace regrad::ops
