// Philox4x32-10 on many counters at once, in loops that the compiler turns into vectors.
#include "kernels/random.hpp"

#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/random.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

/// The numbers from `begin`, a multiple of 4, up to `end`.
void drawUniform(const int64_t* key, uint32_t stream, int64_t begin, int64_t end, float* numbers) {
  constexpr int64_t kCounters = 32;
  const auto low = [](uint64_t x) { return static_cast<uint32_t>(x); };
  const auto high = [](uint64_t x) { return static_cast<uint32_t>(x >> 32); };
  for (int64_t at = begin; at < end; at += 4 * kCounters) {
    uint32_t words[4][kCounters];
    for (int64_t i = 0; i < kCounters; ++i) {
      words[0][i] = low(at + 4 * i);
      words[1][i] = high(at + 4 * i);
      words[2][i] = low(key[1]);
      words[3][i] = stream;
    }
    for (uint32_t round = 0; round < 10; ++round) {
      const uint32_t first = low(key[0]) + round * 0x9E3779B9,
                     second = high(key[0]) + round * 0xBB67AE85;
      for (int64_t i = 0; i < kCounters; ++i) {
        const uint32_t x = words[0][i], y = words[2][i];
        words[0][i] = high(y * uint64_t{0xCD9E8D57}) ^ words[1][i] ^ first;
        words[2][i] = high(x * uint64_t{0xD2511F53}) ^ words[3][i] ^ second;
        words[1][i] = y * 0xCD9E8D57;
        words[3][i] = x * 0xD2511F53;
      }
    }
    float drawn[4 * kCounters];
    for (int64_t i = 0; i < kCounters; ++i) {
#pragma GCC unroll 4
      for (int64_t j = 0; j < 4; ++j)
        drawn[4 * i + j] = static_cast<float>(static_cast<int32_t>(words[j][i] >> 8)) * 0x1p-24f;
    }
    std::copy_n(drawn, std::min(end - at, 4 * kCounters), numbers + at);
  }
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(drawUniform);

Kernel randomUniform(int64_t count, uint32_t stream) {
  return {[=](const Call& call) {
    forRanges(call.pool, count, 2, [&](int64_t begin, int64_t end) {
      HWY_DYNAMIC_DISPATCH(drawUniform)(call.in<int64_t>(0), stream, begin, end, call.out(0));
    });
  }};
}

}  // namespace regrad::kernels
#endif
