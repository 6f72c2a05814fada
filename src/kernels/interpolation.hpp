#pragma once

#include "base/kernel.hpp"

namespace regrad::kernels {

/// x is [outer, size, inner] and y is [outer, results, inner], in float32. The int64 positions and
/// the weights are [taps, results]. A position outside x counts as the nearest within.
struct Interpolation {
  int64_t outer, size, results, inner, taps;
};

/// (x, positions, weights) -> y
Kernel interpolate(const Interpolation& shape);
/// (dy, positions, weights) -> dx
Kernel interpolateGrad(const Interpolation& shape);

}  // namespace regrad::kernels
