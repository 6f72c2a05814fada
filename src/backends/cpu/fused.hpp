#pragma once

#include "base/kernel.hpp"
#include "plan/plan.hpp"

namespace regrad::backends {

/// Whether a tile program can compute `node`.
bool isFusible(const Node& node);

/// A fused step as a tile program.
Kernel fusedKernel(const plan::Step& step, int threads);

}  // namespace regrad::backends
