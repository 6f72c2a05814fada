// Philox4x32-10, with a counter in each 64-bit lane.
#include "kernels/random.hpp"

#include <algorithm>
#include <array>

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

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<uint64_t> kWords;
constexpr int64_t kCounters = hn::MaxLanes(kWords);
/// The numbers that one vector of counters gives.
constexpr int64_t kNumbers = 4 * kCounters;

/// A word is the lower half of its lane. The upper half may hold anything.
using Words = hn::Vec<decltype(kWords)>;
/// A struct would have a constructor, which g++ compiles without NEON's options.
using State = Words[4];

#if HWY_TARGET == HWY_SCALAR  // whose lanes cannot be seen as narrower ones
HWY_INLINE Words product(Words x, uint32_t factor) {
  return hn::Set(kWords, (hn::GetLane(x) & UINT32_MAX) * factor);
}

HWY_INLINE void store(const State& state, float* numbers) {
  for (const Words word : state) {
    *numbers++ = static_cast<float>(static_cast<uint32_t>(hn::GetLane(word)) >> 8) * 0x1p-24f;
  }
}
#else
constexpr hn::ScalableTag<uint32_t> kHalves;

HWY_INLINE Words product(Words x, uint32_t factor) {
  return hn::MulEven(hn::BitCast(kHalves, x), hn::Set(kHalves, factor));
}

HWY_INLINE void store(const State& state, float* numbers) {
  const auto paired = [](Words first, Words second) {
    return hn::BitCast(kWords, hn::OddEven(hn::BitCast(kHalves, hn::ShiftLeft<32>(second)),
                                           hn::BitCast(kHalves, first)));
  };
  const auto put = [](Words words, float* to) {
    const hn::ScalableTag<float> floats;
    const auto top =
        hn::BitCast(hn::ScalableTag<int32_t>(), hn::ShiftRight<8>(hn::BitCast(kHalves, words)));
    hn::StoreU(hn::ConvertTo(floats, top) * hn::Set(floats, 0x1p-24f), floats, to);
  };
  const Words ab = paired(state[0], state[1]), cd = paired(state[2], state[3]);
  put(hn::InterleaveLower(kWords, ab, cd), numbers);
  put(hn::InterleaveUpper(kWords, ab, cd), numbers + kNumbers / 2);
}
#endif

/// The position of each lane's first number. The even lanes come first, as `store` takes them.
constexpr auto kPositions = [] {
  std::array<uint64_t, kCounters> positions{};
  for (int64_t i = 0; i < kCounters; ++i) positions[i] = 4 * (i / 2 + i % 2 * (kCounters / 2));
  return positions;
}();

/// Draws `kChains` times kNumbers. The rounds of one chain alone would wait for each other.
template <int kChains>
HWY_INLINE void drawChains(const int64_t* key, uint32_t stream, int64_t at, float* numbers) {
  State states[kChains];
#pragma GCC unroll 4
  for (int i = 0; i < kChains; ++i) {
    const Words position =
        hn::LoadU(kWords, kPositions.data()) + hn::Set(kWords, at + i * kNumbers);
    states[i][0] = position;
    states[i][1] = hn::ShiftRight<32>(position);
    states[i][2] = hn::Set(kWords, key[1]);
    states[i][3] = hn::Set(kWords, stream);
  }
  Words first = hn::Set(kWords, key[0]), second = hn::ShiftRight<32>(first);
  for (int round = 0; round < 10; ++round) {
#pragma GCC unroll 4
    for (int i = 0; i < kChains; ++i) {
      State& s = states[i];
      const Words x = product(s[0], 0xD2511F53), y = product(s[2], 0xCD9E8D57);
      s[0] = hn::ShiftRight<32>(y) ^ (s[1] ^ first);
      s[1] = y;
      s[2] = hn::ShiftRight<32>(x) ^ (s[3] ^ second);
      s[3] = x;
    }
    first = first + hn::Set(kWords, 0x9E3779B9);
    second = second + hn::Set(kWords, 0xBB67AE85);
  }
#pragma GCC unroll 4
  for (int i = 0; i < kChains; ++i) store(states[i], numbers + i * kNumbers);
}

void drawRange(const int64_t* key, uint32_t stream, int64_t begin, int64_t count, float* numbers) {
  constexpr int kChains = 3;  // more would not fit in the registers of AVX2
  int64_t done = 0;
  for (; done + kChains * kNumbers <= count; done += kChains * kNumbers)
    drawChains<kChains>(key, stream, begin + done, numbers + done);
  for (; done + kNumbers <= count; done += kNumbers)
    drawChains<1>(key, stream, begin + done, numbers + done);
  if (done == count) return;
  std::array<float, kNumbers> last;
  drawChains<1>(key, stream, begin + done, last.data());
  std::copy_n(last.data(), count - done, numbers + done);
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(drawRange);

void drawUniform(const int64_t* key, uint32_t stream, int64_t begin, int64_t count,
                 float* numbers) {
  HWY_DYNAMIC_DISPATCH(drawRange)(key, stream, begin, count, numbers);
}

Kernel randomUniform(int64_t count, uint32_t stream) {
  return {[=](const Call& call) {
    forRanges(call.pool, count, 2, [&](int64_t begin, int64_t end) {
      drawUniform(call.in<int64_t>(0), stream, begin, end - begin, call.out(0) + begin);
    });
  }};
}

}  // namespace regrad::kernels
#endif
