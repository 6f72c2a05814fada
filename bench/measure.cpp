#include "bench/measure.hpp"

#include <algorithm>
#include <chrono>
#include <limits>

#include "base/memory.hpp"
#include "kernels/peak.hpp"

namespace regrad::bench {
namespace {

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
    best.peak = std::max(best.peak, kernels::multiplyAddPeak(pool));
    for (const double end = total + kTurnSeconds; total < end;) {
      const double seconds = secondsOf([&] { kernel.run({inputs, &output, scratch.get(), pool}); });
      best.seconds = std::min(best.seconds, seconds);
      total += seconds;
    }
  }
  return best;
}

}  // namespace regrad::bench
