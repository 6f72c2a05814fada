#pragma once

#include "backends/cuda/work.hpp"

namespace regrad::backends::cuda {

/// Any of the three. Through cuDNN where that has an algorithm, and else a kernel of
/// device/windows.cuh.
void addConvolution(Work& work, const plan::Step& step);
void addPool(Work& work, const plan::Step& step);

}  // namespace regrad::backends::cuda
