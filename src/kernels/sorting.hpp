#pragma once

#include "kernels/folds.hpp"

namespace regrad::kernels {

/// The int64 positions [outer, kept, inner] of the first elements of each line in a stable sort.
/// NaN counts as the greatest. The lines are float32 or int32, and shorter than 2^32.
Kernel argSort(const Lines& lines, int64_t kept, bool descending, int threads);

}  // namespace regrad::kernels
