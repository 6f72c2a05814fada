#pragma once

#include "sources.cuh"

// The attention of ops/tiled_attention.hpp: the mask of its dropout, and plain kernels for when a
// call to cuDNN fails.

/// Sets `kept`, [heads of all samples, padded queries, padded keys], to 1 or 0. A thread does four.
template <class T>
void dropout_mask(const i64* key, const float* ratio, T* kept, i64 stream, i64 heads, i64 queries,
                  i64 keys, i64 paddedQueries, i64 paddedKeys) {
  const i64 own = 4 * threadNumber(), row = own / paddedKeys, head = row / paddedQueries;
  if (head >= heads) return;
  const i64 first = (row - head * (paddedQueries - queries)) * keys + own - row * paddedKeys;
  const int skipped = first & 3;
  const Pack<float, 4> early = randomPack(key, first - skipped, stream);
  const Pack<float, 4> late = skipped > 0 ? randomPack(key, first - skipped + 4, stream) : early;
  u32 flags = 0;
#pragma unroll
  for (int j = 0; j < 4; ++j) flags |= u32(early.at[j] >= *ratio) << j | u32(late.at[j] >= *ratio) << (j + 4);
  storePack<4>(kept + own, [&](int j) { return float(flags >> (skipped + j) & 1); });
}

constexpr int kWidestHead = 128;

struct AttentionSizes {
  i64 batch, heads, queries, keys, width, valueWidth, isCausal;
  List<3> q, k, v, mask;  ///< the strides of a sample, a head and a position
};

/// The head of one sample in which a thread has one position of `length`.
template <class T, class Mask>
struct Head : AttentionSizes {
  /// `allMask` and `allKept` may be null.
  Head(const T* allQ, const T* allK, const T* allV, const Mask* allMask, const T* allKept,
       AttentionSizes sizes, double scaleOfScores, double factorOfKept, i64 length)
      : AttentionSizes(sizes), own(threadNumber() % length), number(threadNumber() / length),
        isIdle(number >= batch * heads), scale(scaleOfScores), factor(factorOfKept) {
    const auto start = [&](List<3> at) { return number / heads * at.at[0] + number % heads * at.at[1]; };
    query = allQ + start(q), key = allK + start(k), value = allV + start(v);
    added = allMask ? allMask + start(mask) : nullptr;
    kept = allKept ? allKept + number * queries * keys : nullptr;
  }

  static float dot(const T* a, const T* b, i64 count) {
    float sum = 0;
    for (i64 i = 0; i < count; ++i) sum = fma(wide(a[i]), wide(b[i]), sum);
    return sum;
  }

  static void addTo(float* sums, float times, const T* x, i64 count) {
    for (i64 i = 0; i < count; ++i) sums[i] = fma(times, wide(x[i]), sums[i]);
  }

  static void store(T* to, const float* sums, i64 count) {
    for (i64 i = 0; i < count; ++i) to[i] = as<T>(sums[i]);
  }

  /// The number of a row in a dense [batch, length, heads, width].
  i64 row(i64 i, i64 length) const { return (number / heads * length + i) * heads + number % heads; }
  i64 seenBy(i64 i) const { return isCausal ? i + 1 : keys; }
  float share(i64 i, i64 j) const { return kept ? factor * wide(kept[i * keys + j]) : 1; }

  float score(i64 i, i64 j) const {
    return scale * dot(query + i * q.at[2], key + j * k.at[2], width) +
           (added ? wide(added[i * mask.at[2] + j]) : 0);
  }

  i64 own, number;
  bool isIdle;
  float scale, factor;
  const T *query, *key, *value, *kept;
  const Mask* added;
};

template <class T, class Mask>
void tiled_attention(const T* q, const T* k, const T* v, T* y, float* logSums, const Mask* mask,
                     const T* kept, AttentionSizes s, double scale, double factor) {
  const Head<T, Mask> h(q, k, v, mask, kept, s, scale, factor, s.queries);
  if (h.isIdle) return;
  const i64 i = h.own;
  float top = -infinity(), sum = 0, sums[kWidestHead] = {};
  for (i64 j = 0; j < h.seenBy(i); ++j) top = op_max(top, h.score(i, j));
  for (i64 j = 0; j < h.seenBy(i); ++j) sum += exp(h.score(i, j) - top);
  for (i64 j = 0; j < h.seenBy(i); ++j) {
    h.addTo(sums, exp(h.score(i, j) - top) / sum * h.share(i, j), h.value + j * s.v.at[2], s.valueWidth);
  }
  h.store(y + h.row(i, s.queries) * s.valueWidth, sums, s.valueWidth);
  logSums[threadNumber()] = top + log(sum);
}

/// A thread sums dq for one query, or `byKeys`, dk and dv for one key.
template <bool byKeys, class T, class Mask>
void tiled_attention_grad(const T* q, const T* k, const T* v, const T* y, const float* logSums,
                          const T* dy, T* dq, T* dk, T* dv, const Mask* mask, const T* kept,
                          AttentionSizes s, double scale, double factor) {
  const i64 length = byKeys ? s.keys : s.queries;
  const Head<T, Mask> h(q, k, v, mask, kept, s, scale, factor, length);
  if (h.isIdle) return;
  float sums[kWidestHead] = {}, valueSums[kWidestHead] = {};
  for (i64 other = 0; other < (byKeys ? s.queries : s.keys); ++other) {
    const i64 i = byKeys ? other : h.own, j = byKeys ? h.own : other;
    if (j >= h.seenBy(i)) continue;
    const i64 at = h.row(i, s.queries) * s.valueWidth;
    const float weight = exp(h.score(i, j) - logSums[h.number * s.queries + i]);
    const float slope = h.share(i, j) * h.dot(dy + at, h.value + j * s.v.at[2], s.valueWidth);
    h.addTo(sums, h.scale * weight * (slope - h.dot(dy + at, y + at, s.valueWidth)),
            byKeys ? h.query + i * s.q.at[2] : h.key + j * s.k.at[2], s.width);
    if (byKeys) h.addTo(valueSums, weight * h.share(i, j), dy + at, s.valueWidth);
  }
  h.store((byKeys ? dk : dq) + h.row(h.own, length) * s.width, sums, s.width);
  if (byKeys) h.store(dv + h.row(h.own, length) * s.valueWidth, valueSums, s.valueWidth);
}
