#include "kernels/peak.hpp"

#include <chrono>

#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/peak.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Does nothing but multiply-adds in registers, and returns how many.
double burn() {
  constexpr int kChains = HWY_ARCH_ARM_A64 ? 24 : 12;  // enough to hide the latency on every unit
  constexpr int kRounds = 100'000;
  const hn::ScalableTag<float> d;
  volatile float opaque = 0.5f;
  const auto half = hn::Set(d, opaque);
  hn::Vec<decltype(d)> chains[kChains];
#pragma GCC unroll 24
  for (auto& chain : chains) chain = hn::Set(d, opaque);
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (auto& chain : chains) chain = hn::MulAdd(chain, half, half);
  }
#pragma GCC unroll 24
  for (const auto& chain : chains) opaque = hn::GetLane(hn::SumOfLanes(d, chain));
  return static_cast<double>(hn::Lanes(d)) * kChains * kRounds;
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(burn);

double multiplyAddPeak(ThreadPool& pool) {
  const auto start = std::chrono::steady_clock::now();
  double each = 0;
  pool.run(pool.size(), [&](int64_t task, int) {
    const double done = HWY_DYNAMIC_DISPATCH(burn)();
    if (task == 0) each = done;
  });
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  return each * pool.size() / seconds.count();
}

}  // namespace regrad::kernels
#endif
