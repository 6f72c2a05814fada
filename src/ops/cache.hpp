#pragma once

#include "ir/graph.hpp"

// The keys and values of earlier tokens: how a cache grows, and attention that reads one.

namespace regrad::ops {

extern const Primitive kAppendRows;  ///< (past, fresh, start); dims: the length

/// [batch, heads, length, width]: the rows of `past` before `start`, then `fresh`, then zeros.
/// `start` is int64 [batch, 1, 1, 1], and at most the length of `past`.
Value appendRows(Value past, Value fresh, Value start, Dim length);

/// A cache with spare capacity is a list of blocks of so many tokens.
constexpr int64_t kCacheBlock = 64;

/// (q, k, v, keys, values, held, mask) -> y; "scale". The queries of one sample attend to the first
/// `held` tokens of a cache, and then to `k` and `v`. That count is data, so that one plan serves
/// a cache as it fills.
///
///     q, y          float32 [queries, heads, width]
///     k, v          float32 [new tokens, shared heads, width]
///     keys          float32 or float16 [blocks, shared heads, width, kCacheBlock]
///     values        the same type [blocks, shared heads, kCacheBlock, width]
///     held          an int64 scalar, which leaves room for the new tokens
///     mask          float32 [1 or heads, 1 or queries, blocks x kCacheBlock]
///
/// Each query must see some key. What lies past the tokens in use may be any bits.
extern const Primitive kCachedAttention;

}  // namespace regrad::ops
