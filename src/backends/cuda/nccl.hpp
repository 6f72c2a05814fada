#pragma once

#include "backends/cuda/gpu.hpp"
#include "plan/backend.hpp"

namespace regrad::backends::cuda {

/// Sums through NCCL, in order with the other work on `stream`. Throws where NCCL is missing.
std::unique_ptr<plan::DeviceLink> makeNcclLink(Gpu& gpu, Handle stream);

}  // namespace regrad::backends::cuda
