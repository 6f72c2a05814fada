#pragma once

#include "backends/cuda/passes.hpp"

// The kernels of fused steps: element-wise nodes, and sums of them.

namespace regrad::backends::cuda {

/// Every scalar function fuses, so device/scalars.cuh must have them all.
bool isFusible(const Node& node);
void addFused(Work& work, const plan::Step& step);
/// Of a step that has no sum, for a kernel that has the `earlier` arguments already.
Pass passOf(Work& work, const plan::Step& step, std::vector<Argument> earlier);

}  // namespace regrad::backends::cuda
