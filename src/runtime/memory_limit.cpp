#include "runtime/memory_limit.hpp"

#include "base/free_memory.hpp"
#include "base/memory.hpp"
#include "plan/host_memory.hpp"

namespace regrad {
namespace {

/// Plans one computation under one budget after another.
class Attempts {
 public:
  Attempts(Runtime& runtime, CompiledPlan& compiled)
      : runtime_(runtime), compiled_(compiled), counts_(compiled.counts) {}

  plan::Plan plan(size_t budget) {
    compiled_.counts = counts_;
    compiled_.computation.budget = budget;
    return runtime_.compiler.plan(compiled_.computation, compiled_.counts);
  }

  /// Gives the bytes of the arena.
  size_t load(const plan::Plan& plan) {
    compiled_.executable = runtime_.backend->load(plan);
    if (runtime_.profiling) compiled_.profile.emplace(plan, *compiled_.executable);
    inputs = plan.inputs;
    return compiled_.executable->arenaBytes();
  }

  /// Gaps, copies and the kernels' scratch show only once a plan is made and loaded, so one that
  /// passes the limit is tried again with a smaller budget.
  bool fit(const plan::Plan& unlimited, size_t limit) {
    size_t bytes = measure(unlimited, limit);
    if (bytes <= limit) return true;
    leastBytes = bytes;
    const auto fits = [&](size_t budget) {
      bytes = measure(plan(budget), limit);
      if (bytes < leastBytes) std::tie(leastBytes, bestBudget) = std::pair(bytes, budget);
      return bytes <= limit;
    };
    for (size_t budget = limit; budget > limit / 3 && budget >= kAlignment;
         budget -= std::clamp((bytes - limit) / 2, budget / 50, budget / 5)) {
      if (fits(budget)) return true;
    }
    // Far too small a budget drops nothing. These tell what is within reach, whatever the limit.
    const size_t whole = unlimited.arenaBytes;
    for (size_t budget = whole / 4 * 3; budget > whole / 16; budget = budget / 4 * 3) {
      if (fits(budget)) return true;
    }
    return false;
  }

  std::vector<InputKey> inputs;
  size_t leastBytes = SIZE_MAX, bestBudget = 0;  ///< of the attempts that did not fit

 private:
  /// A back end refuses to load what is beyond its device, and a smaller plan may yet fit.
  size_t measure(const plan::Plan& plan, size_t limit) {
    constexpr size_t kSurelyLoaded = size_t{1} << 30;
    return plan.arenaBytes > std::max(limit, kSurelyLoaded) ? plan.arenaBytes : load(plan);
  }

  Runtime& runtime_;
  CompiledPlan& compiled_;
  const RuleCounts counts_;
};

/// The largest arena that the machine can give to a training session.
size_t roomOnMachine(const Runtime& runtime, const plan::Plan& plan) {
  constexpr size_t kWorthAsking = size_t{64} << 20;
  const auto* host = dynamic_cast<const plan::HostMemory*>(runtime.backend.get());
  if (host == nullptr || host->weights() == plan::HostMemory::Weights::packed ||
      plan.arenaBytes < std::max(kWorthAsking, host->heldArenaBytes())) {
    return SIZE_MAX;
  }
  // The rest is for the feed, the results, and the pages of the weights that are being read.
  return (system::freeMemoryBytes() + host->heldArenaBytes()) / 8 * 7;
}

}  // namespace

std::vector<InputKey> loadWithinLimit(Runtime& runtime, CompiledPlan& compiled) {
  Attempts attempts(runtime, compiled);
  const plan::Plan unlimited = attempts.plan(0);
  const size_t limit =
      runtime.memoryLimit ? *runtime.memoryLimit : roomOnMachine(runtime, unlimited);
  if (!attempts.fit(unlimited, limit)) {
    require(
        !runtime.memoryLimit,
        "memory_limit is {} bytes, but the least that this feed was made to fit in is {}; raise "
        "the limit, or use smaller batches and accumulate",
        limit, attempts.leastBytes);
    // The room is an estimate, and there may be swap.
    attempts.load(attempts.plan(attempts.bestBudget));
  }
  if (!runtime.memoryLimit && compiled.computation.budget > 0) {
    runtime.warn(
        "a step would not fit in the memory that is free, so some activations are computed twice; "
        "memory_limit chooses how much it may take");
  }
  return std::move(attempts.inputs);
}

}  // namespace regrad
