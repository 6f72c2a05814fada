#pragma once

#include "onnx/lower/lowerings/common.hpp"

// What the attention ops of all domains share. Queries, keys and values are [batch, heads, length,
// width], and scores [batch, heads, queries, keys].

namespace regrad::onnx {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// From [batch, length, heads x width], and back.
Value splitHeads(Value x, int64_t heads);
Value joinHeads(Value x);

/// The scaled products of queries and keys, in at least float32. A `scale` of 0 stands for
/// 1 / sqrt(width). In both functions, a head of keys or values may serve a run of query heads.
Value scoresOf(Value q, Value k, double scale);
Value weighted(Value weights, Value v);

inline Value softCapped(Value scores, double cap) {
  return cap > 0 ? cap * tanh(scores / cap) : scores;
}

/// How far each key lies after each query, where the first query is at the int64 `offset`.
Value keyDistances(Value scores, Value offset);

/// Turns pairs of the leading features of `x` by the angles in [batch, length, pairs]. A pair is
/// neighbours if `interleaved`, and else half the turned features apart.
Value rotated(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace regrad::onnx
