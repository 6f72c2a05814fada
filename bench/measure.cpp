#include "bench/measure.hpp"

#include <algorithm>
#include <chrono>
#include <limits>

#include "base/memory.hpp"
#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/measure.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace regrad::bench::HWY_NAMESPACE {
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
}  // namespace regrad::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::bench {
namespace {

HWY_EXPORT(burn);

template <class Work>
double secondsOf(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::shared_ptr<std::byte> filled(int64_t floats) {
  auto memory = allocate(floats * sizeof(float));
  auto* values = reinterpret_cast<float*>(memory.get());
  for (int64_t i = 0; i < floats; ++i) values[i] = static_cast<float>(i % 61 - 30) / 31;
  return memory;
}

}  // namespace

Options::Options(int argc, char** argv) {
  if (argc > 1) threads = std::stoi(argv[1]);
  if (argc > 2) filter = argv[2];
}

Timing measure(const Kernel& kernel, const std::array<int64_t, 3>& floats, ThreadPool& pool) {
  constexpr int kLeastTurns = 4;
  constexpr double kLeastSeconds = 0.08, kTurnSeconds = 0.002;
  const auto a = filled(floats[0]), b = filled(floats[1]), c = filled(floats[2]);
  const auto scratch = allocate(kernel.scratchBytes);
  const void* const inputs[] = {a.get(), b.get()};
  void* const output = c.get();

  Timing best{std::numeric_limits<double>::infinity(), 0};
  double total = 0;
  for (int turn = 0; turn < kLeastTurns || total < kLeastSeconds; ++turn) {
    double each = 0;
    const double burning = secondsOf([&] {
      pool.run(pool.size(), [&](int64_t task, int) {
        const double done = HWY_DYNAMIC_DISPATCH(burn)();
        if (task == 0) each = done;
      });
    });
    best.peak = std::max(best.peak, each * pool.size() / burning);
    for (const double end = total + kTurnSeconds; total < end;) {
      const double seconds = secondsOf([&] { kernel.run({inputs, &output, scratch.get(), pool}); });
      best.seconds = std::min(best.seconds, seconds);
      total += seconds;
    }
  }
  return best;
}

}  // namespace regrad::bench
#endif
