#pragma once

#include "base/dtype.hpp"
#include "base/kernel.hpp"
#include "base/scalar.hpp"

// Folds of the middle axis of a dense x[outer, count, inner] that is not empty, to [outer, inner].

namespace regrad::kernels {

struct Lines {
  int64_t outer;
  int64_t count;
  int64_t inner;
  DType dtype;  ///< float32, float64, int32 or int64; for extremes also a byte or a 16-bit float
};

/// `function` is min or max, which keep NaN, or for integers add.
Kernel fold(const Lines& lines, Scalar function);
/// The int64 position of the first, or `last`, greatest or `least` element. NaN beats all numbers.
Kernel argExtreme(const Lines& lines, bool least, bool last);
/// The sums up to each element, in the shape of x. Those of floats are kept in double.
Kernel cumSum(const Lines& lines, bool exclusive, bool reversed);

}  // namespace regrad::kernels
