#pragma once

#include <memory>

#include "plan/backend.hpp"

namespace regrad::backends {

/// Each primitive's plain loops, one after another: the oracle.
std::unique_ptr<plan::Backend> reference();
/// Tuned float32 kernels, and the plain loops for the rest.
std::unique_ptr<plan::Backend> cpu(int threads);

}  // namespace regrad::backends
