#pragma once

#include <array>
#include <optional>

#include "base/dtype.hpp"
#include "base/ints.hpp"
#include "base/kernel.hpp"

// Attention; ops/attention.hpp lists the operands. No tensor is empty, and the results
// are dense.

namespace regrad::kernels {

/// The random numbers of dropout.
struct AttentionDraws {
  uint32_t stream;
  Ints strides;  ///< of their positions, by sample, head and query; those of a row are adjacent
};

struct AttentionShape {
  int64_t batch, heads, queries, keys;
  int64_t width, valueWidth;
  /// Of q, k, v, the mask and dy. The last is 1, or for a mask that is one number for all keys, 0.
  std::vector<Ints> strides;
  double scale;
  bool voidsMasked;   ///< whether a row whose mask is all -infinity has weights of 0
  bool voidsNan;      ///< and any other row that would be NaN
  int64_t group = 1;  ///< the heads that share keys and values
  std::optional<AttentionDraws> draws{};
  /// Where the mask is a rule: the cuts of each query, and the strides of that input.
  int64_t cuts = 0;
  Ints cutStrides{};
  /// Of dq, dk and dv. The products for the others are spared.
  std::array<bool, 3> wanted = {true, true, true};
  DType dtype = DType::float32;  ///< or float64, without `draws`
  bool bfloat16 = false;         ///< may round the operands of the products to that type
};

Kernel attention(const AttentionShape& shape, int threads);
Kernel attentionGrad(const AttentionShape& shape, int threads);

}  // namespace regrad::kernels
