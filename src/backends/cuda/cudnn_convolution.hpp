#pragma once

#include "backends/cuda/work.hpp"

namespace regrad::backends::cuda {

/// Any of the three convolutions. Returns whether cuDNN has taken it. What `fallback` adds stands
/// in if a call fails.
bool addCudnnConvolution(Work& work, const plan::Step& step, FunctionRef<void(Work&)> fallback);

}  // namespace regrad::backends::cuda
