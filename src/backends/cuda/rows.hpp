#pragma once

#include "backends/cuda/work.hpp"

// The composites of device/rows.cuh. Each kernel has the name of its op.

namespace regrad::backends::cuda {

void addRows(Work& work, const plan::Step& step);

/// How many of `steps`, from the first, can be one kernel: a norm or its gradient, with the
/// element-wise steps round it, such as its residual, gain and cast. It is 0 for any other start.
size_t countStepsOfNorm(std::span<const plan::Step> steps,
                        const std::vector<plan::Buffer>& buffers);
/// That kernel. A block takes its rows through each step in turn, while they are in its cache.
void addStepsOfNorm(Work& work, std::span<const plan::Step> steps);

}  // namespace regrad::backends::cuda
