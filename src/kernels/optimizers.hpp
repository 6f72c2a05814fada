#pragma once

#include <cstdint>

#include "base/kernel.hpp"

// Updates of `count` float32 weights. Each output may be the same memory as the input of its name.

namespace regrad::kernels {

/// (w, m, v, g, c[7]) -> (w, m, v), in this order:
///   m = c0 m + c1 g;   v = c2 v + c3 g g;   w = c4 w - c5 m / (sqrt(v) + c6)
Kernel adamUpdate(int64_t count);

/// (w, m, g, c[5]) -> (w, m), in this order:
///   d = g + c0 w;   m = c1 m + c2 d;   w = w - (c3 m + c4 d)
Kernel momentumUpdate(int64_t count);

}  // namespace regrad::kernels
