#pragma once

#include <cstdint>

#include "base/kernel.hpp"

// Attention over a cache in blocks; ops/cache.hpp lists the operands. No tensor is empty.

namespace regrad::kernels {

struct CachedAttentionShape {
  static constexpr int64_t kBlock = 64;  ///< tokens

  int64_t queries, freshKeys;
  int64_t heads, sharedHeads;
  int64_t width, valueWidth;
  int64_t capacity;
  bool isHalf;  ///< whether the cache is float16
  float scale;

  /// Of a tensor whose last axis is dense.
  struct Strides {
    int64_t query, head;
  };
  Strides q{}, k{}, v{}, mask{};
};

Kernel cachedAttention(const CachedAttentionShape& shape, int threads);

}  // namespace regrad::kernels
