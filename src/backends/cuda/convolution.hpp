#pragma once

#include "backends/cuda/work.hpp"

namespace regrad::backends::cuda {

/// Any of the three, by the method that suits its shape.
void addConvolution(Work& work, const plan::Step& step);

}  // namespace regrad::backends::cuda
