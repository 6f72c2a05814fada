#pragma once

#include "base/kernel.hpp"

namespace regrad::kernels {

/// (int64 seed and step) -> float32 numbers in [0, 1), to the bits of ops::kRandom.
Kernel randomUniform(int64_t count, uint32_t stream);

}  // namespace regrad::kernels
