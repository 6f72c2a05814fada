#pragma once

#include <array>

#include "base/ints.hpp"
#include "base/kernel.hpp"

// Attention in float32; ops/attention.hpp lists the operands. No tensor is empty, and the results
// are dense.

namespace regrad::kernels {

struct AttentionShape {
  int64_t batch, heads, queries, keys;
  int64_t width, valueWidth;
  /// Of each input. The last is 1, or for a mask that is one number for all keys, 0.
  std::vector<Ints> strides;
  float scale;
  bool safe;
  int64_t group = 1;  ///< the heads that share keys and values
};

Kernel attention(const AttentionShape& shape, int threads);
Kernel attentionGrad(const AttentionShape& shape, int threads);

}  // namespace regrad::kernels
