#pragma once

#include "base/dtype.hpp"
#include "base/kernel.hpp"

namespace regrad::kernels {

/// x is [outer, size, inner] and y is [outer, results, inner]. The int64 positions and the weights
/// are [taps, results]. A position outside x counts as the nearest within.
struct Interpolation {
  int64_t outer, size, results, inner, taps;
  DType dtype = DType::float32;  ///< or float64
};

/// (x, positions, weights) -> y
Kernel interpolate(const Interpolation& shape);
/// (dy, positions, weights) -> dx
Kernel interpolateGrad(const Interpolation& shape);

/// (table, the positions and the weights of each tap) -> y, with an `outer` of 1. A tap whose
/// position is negative adds nothing.
Kernel blendRows(const Interpolation& shape);

}  // namespace regrad::kernels
