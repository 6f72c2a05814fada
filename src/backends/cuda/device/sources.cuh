#pragma once

#include "scalars.cuh"

// The primitives that make numbers, and those that only look at them.

inline void iota(i64* y, i64 count) {
  if (threadNumber() < count) y[threadNumber()] = threadNumber();
}

/// The four numbers from `first` on. Philox4x32-10, with the counter and key of ops/sources.cpp.
inline Pack<float, 4> randomPack(const i64* key, i64 first, i64 stream) {
  u32 c[4] = {u32(first), u32(first >> 32), u32(key[1]), u32(stream)};
  u32 k0 = u32(key[0]), k1 = u32(key[0] >> 32);
  for (int turn = 0; turn < 10; ++turn, k0 += 0x9E3779B9, k1 += 0xBB67AE85) {
    const u64 p0 = u64(0xD2511F53) * c[0], p1 = u64(0xCD9E8D57) * c[2];
    c[0] = u32(p1 >> 32) ^ c[1] ^ k0;
    c[1] = u32(p1);
    c[2] = u32(p0 >> 32) ^ c[3] ^ k1;
    c[3] = u32(p0);
  }
  Pack<float, 4> numbers;
  for (int j = 0; j < 4; ++j) numbers.at[j] = float(c[j] >> 8) * 0x1p-24f;
  return numbers;
}

inline void random_uniform(const i64* key, float* y, i64 count, i64 stream) {
  const i64 first = 4 * threadNumber();
  if (first >= count) return;
  const Pack<float, 4> numbers = randomPack(key, first, stream);
  for (int j = 0; j < 4 && first + j < count; ++j) y[first + j] = numbers.at[j];
}

/// The fault carries the bytes of the element.
template <class T>
void check(const T* x, const Bool* ok, T* y, i64 count, Fault* fault, i64 code) {
  const i64 i = threadNumber();
  if (i >= count) return;
  y[i] = x[i];
  if (ok[i].bits == 0) report(fault, code, x[i]);
}
