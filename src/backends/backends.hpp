#pragma once

#include <memory>

#include "plan/backend.hpp"

namespace regrad::backends {

/// The back end of the device that a user names; by default on all cores that the process may use.
std::unique_ptr<plan::Backend> open(const std::string& device, std::optional<int> threads);

/// Each primitive's plain loops, one after another: the oracle.
std::unique_ptr<plan::Backend> reference();
/// Tuned kernels for all floats, and the plain loops for most else.
std::unique_ptr<plan::Backend> cpu(int threads);
/// Generated kernels, cuBLASLt and cuDNN. `device` starts with "cuda"; `threads` compile.
std::unique_ptr<plan::Backend> nvidiaGpu(std::string_view device, int threads);
/// Deals the GPUs of a host out to its ranks, unless `device` has a number or is no GPU.
std::string deviceForRank(const std::string& device, int placeOnHost);

}  // namespace regrad::backends
