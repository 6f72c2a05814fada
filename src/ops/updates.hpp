#pragma once

#include "ir/graph.hpp"

// What an optimizer's step is made of. kernels/optimizers.hpp gives the formulas.

namespace regrad::ops {

extern const Primitive kAdamUpdate;      ///< (w, m, v, g, c[7]) -> (w, m, v)
extern const Primitive kMomentumUpdate;  ///< (w, m, g, c[5]) -> (w, m)
extern const Primitive kAllFinite;

/// A bool scalar: whether `x` holds no NaN and no infinity.
inline Value allFinite(Value x) { return make(kAllFinite, {x}); }

}  // namespace regrad::ops
