#pragma once

#include "base/dtype.hpp"
#include "base/kernel.hpp"
#include "kernels/matmul.hpp"

// An LSTM or a GRU over a whole sequence, on dense tensors. ops/recurrence.hpp lists the
// operands. The result of the width of the gates may be the same memory as `projected` or `gates`.

namespace regrad::kernels {

struct RecurrenceShape {
  int64_t steps;
  int64_t batch;
  int64_t hidden;
  bool lstm;
  bool reversed;
  DType dtype;            ///< float32 or float64
  bool bfloat16 = false;  ///< rounds the operands of the products to that type
};

Kernel recurrence(const RecurrenceShape& shape, int threads);
Prepacked prepackedRecurrence(const RecurrenceShape& shape, int threads);
/// It takes dgates to be zero, and dinner too unless `readsInnerGradient`.
Kernel recurrenceGrad(const RecurrenceShape& shape, bool readsInnerGradient, int threads);

}  // namespace regrad::kernels
