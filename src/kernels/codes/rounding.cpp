#include <bit>

#include "base/codes.hpp"
#include "kernels/rounded_matmul.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/codes/rounding.cpp"
#include <hwy/foreach_target.h>

#include "kernels/codes/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

/// Magnitudes are compared as integers, among which NaN is the greatest.
HWY_INLINE float reachOf(const float* x, int64_t size) {
  Words most = words(std::bit_cast<int32_t>(kLeastReach));
  for (int64_t i = 0; i < size; i += kLanes)
    most = hn::Max(most, hn::And(loadWords(x + i), words(INT32_MAX)));
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, most)));
}

void roundRange(const Call& call, int64_t begin, int64_t end, int64_t size) {
  const hn::Rebind<int8_t, hn::ScalableTag<float>> bytes;
  const float* x = call.in(0);
  auto* codes = call.out<int8_t>(0);
  float *steps = call.out(1), *sums = call.out(2);
  // In one loop, the chain of each block would be too long for the next to overlap it.
  for (int64_t block = begin; block < end; ++block) steps[block] = reachOf(x + block * size, size);
  for (int64_t block = begin; block < end; ++block) {
    const Floats factor = splat(127 / steps[block]);
    Words sum = words(0);
    for (int64_t i = block * size; i < (block + 1) * size; i += kLanes) {
      const Words code = hn::NearestInt(hn::LoadU(kFloats, x + i) * factor);
      hn::StoreU(hn::DemoteTo(bytes, code), bytes, codes + i);
      sum = sum + code;
    }
    steps[block] /= 127;
    sums[block] = steps[block] * static_cast<float>(hn::GetLane(hn::SumOfLanes(kInts, sum)));
  }
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(roundRange);

Kernel roundBlocks(int64_t blocks, int64_t size) {
  return {[=](const Call& call) {
    forRanges(call.pool, blocks, 2 * size, [&](int64_t begin, int64_t end) {
      HWY_DYNAMIC_DISPATCH(roundRange)(call, begin, end, size);
    });
  }};
}

}  // namespace regrad::kernels
#endif
