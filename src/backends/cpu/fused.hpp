#pragma once

#include "base/kernel.hpp"
#include "plan/plan.hpp"

namespace regrad::backends {

/// The strides of an element-wise operand over a domain of `rank` axes.
Ints stretchedStrides(const plan::Placed& input, size_t rank);

/// Whether a tile program can compute `node`.
bool isFusible(const Node& node);

/// A fused step as a tile program.
Kernel fusedKernel(const plan::Step& step, int threads);

}  // namespace regrad::backends
