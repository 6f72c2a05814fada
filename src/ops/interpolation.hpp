#pragma once

#include "ir/graph.hpp"

// Weighted sums along one axis. Positions are int64 [taps, results], within that axis. The weights
// have the same shape, and take no gradient.

namespace regrad::ops {

/// (x, positions, weights); "axis": y[r] = the sum over t of x[positions[t, r]] weights[t, r]
extern const Primitive kInterpolate;
/// (dy, positions, weights); "axis"; dims: the size of x on that axis
extern const Primitive kInterpolateGrad;

Value interpolate(Value x, Value positions, Value weights, int64_t axis);

}  // namespace regrad::ops
