#pragma once

#include <vector>

#include "base/ints.hpp"

namespace regrad::kernels {

/// A shape, and the strides of several arrays over it.
struct Strided {
  Ints shape;
  std::vector<Ints> strides;
};

/// The same elements in the same order, over as few axes as the strides allow, but at least one.
Strided mergeAxes(const Strided& arrays);

}  // namespace regrad::kernels
