#pragma once

#include <cstdint>

#include "base/dtype.hpp"
#include "base/kernel.hpp"

// The type is float32 or float64.

namespace regrad::kernels {

/// (x[outer, count, inner]) -> (mean[outer, inner], biased variance[outer, inner]).
/// It reads x from memory once, and stays accurate where the mean dwarfs the deviation.
Kernel moments(int64_t outer, int64_t count, int64_t inner, DType dtype = DType::float32);

/// (x[count]) -> one bool: whether x holds no NaN and no infinity.
Kernel allFinite(int64_t count, DType dtype = DType::float32);

}  // namespace regrad::kernels
