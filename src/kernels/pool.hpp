#pragma once

#include "base/dtype.hpp"
#include "base/kernel.hpp"
#include "base/window.hpp"

// Pooling of dense channels-last tensors with any number of spatial axes.

namespace regrad::kernels {

struct PoolShape {
  int64_t batch = 1;
  int64_t channels = 1;
  Window window;
  DType dtype = DType::float32;  ///< or float64
};

/// (x) -> y, or (y, int32 positions) `withPositions`. A position is the row-major index, among the
/// spatial positions of x, of the window's first maximum. NaN counts as the greatest value. A
/// window wholly outside x gives -inf and position 0.
Kernel maxPool(const PoolShape& shape, bool withPositions);
/// (dy, positions) -> dx
Kernel maxPoolGrad(const PoolShape& shape);
/// (x) -> y
Kernel sumPool(const PoolShape& shape);
/// (dy) -> dx
Kernel sumPoolGrad(const PoolShape& shape);

}  // namespace regrad::kernels
