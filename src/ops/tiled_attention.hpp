#pragma once

#include "ir/graph.hpp"

// Attention as a GPU's kernels compute it. These are made last, after all differentiation, and have
// neither a definition nor a gradient. So they may save statistics.

namespace regrad::ops {

/// Both lengths are multiples of this.
constexpr int64_t kAttentionTile = 128;

/// (q, k, v, mask, key, ratio) -> (y, the logarithm of each row's sum); "scale", "causal".
///
/// The first three and y are as for kAttention, and the logarithms float32 [batch, heads, queries,
/// 1]. With "causal", no query sees a later key. The mask is a scalar for none, and else finite
/// [1 or batch, 1 or heads, queries, keys].
///
/// The last two inputs, "stream", "factor" and the dims are those of a WeightDropout, if there is
/// one. The dims have the lengths as they were before any padding.
extern const Primitive kTiledAttention;
/// (q, k, v, mask, y, the logarithms, dy, key, ratio) -> (dq, dk, dv)
extern const Primitive kTiledAttentionGrad;

}  // namespace regrad::ops
