#pragma once

#include "ops/elementwise.hpp"

// What an optimizer's step is made of.

namespace regrad::ops {

extern const Primitive kAdamUpdate;      ///< (w, m, v, g, c[7]) -> (w, m, v)
extern const Primitive kMomentumUpdate;  ///< (w, m, g, c[5]) -> (w, m)
extern const Primitive kAllFinite;

/// The results of one of the two updates, from its tensors x(i) and its coefficients c(i), in
/// whatever arithmetic those have.
template <class T>
std::vector<T> resultsOfUpdate(const Node& node, const auto& x, const auto& c) {
  if (node.is(kAdamUpdate)) {
    const T m = c(0) * x(1) + c(1) * x(3);
    const T v = c(2) * x(2) + c(3) * x(3) * x(3);
    return {c(4) * x(0) - c(5) * m / (sqrt(v) + c(6)), m, v};
  }
  const T d = x(2) + c(0) * x(0);
  const T m = c(1) * x(1) + c(2) * d;
  return {x(0) - (c(3) * m + c(4) * d), m};
}

/// A bool scalar: whether `x` holds no NaN and no infinity.
inline Value allFinite(Value x) { return make(kAllFinite, {x}); }

}  // namespace regrad::ops
