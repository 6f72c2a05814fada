#pragma once

#include <cstdint>

#include "base/kernel.hpp"

namespace regrad::kernels {

/// (x[outer, count, inner]) -> (mean[outer, inner], biased variance[outer, inner]), in float32.
/// It reads x from memory once, and stays accurate where the mean dwarfs the deviation.
Kernel moments(int64_t outer, int64_t count, int64_t inner);

/// (float32 x[count]) -> one bool: whether x holds no NaN and no infinity.
Kernel allFinite(int64_t count);

}  // namespace regrad::kernels
