#pragma once

#include "backends/cuda/work.hpp"

// The kernels of fused steps: element-wise nodes, and sums of them.

namespace regrad::backends::cuda {

bool isFusible(const Node& node);
void addFused(Work& work, const plan::Step& step);

}  // namespace regrad::backends::cuda
