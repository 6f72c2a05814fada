#pragma once

#include "backends/cuda/work.hpp"

// The kernels of fused steps: element-wise nodes, and sums of them.

namespace regrad::backends::cuda {

/// Every scalar function fuses, so device/scalars.cuh must have them all.
bool isFusible(const Node& node);
void addFused(Work& work, const plan::Step& step);

}  // namespace regrad::backends::cuda
