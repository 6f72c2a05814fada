// Stands in for the thread pool and the clock, in the library that bench/cores.py loads. The tasks
// of a job run one after another. The clock is then set to when they would have ended, had each
// gone to the first free core.
#include <algorithm>
#include <chrono>
#include <functional>
#include <queue>
#include <vector>

#include "base/thread_pool.hpp"

namespace regrad::bench {

using Clock = std::chrono::steady_clock;

// The linker's --wrap gives these their callers. bench/CMakeLists.txt defines the symbols.
Clock::time_point realNow() asm("__real_" NOW_SYMBOL);
Clock::time_point now() asm("__wrap_" NOW_SYMBOL);
void run(ThreadPool& pool, int64_t count, ThreadPool::Task task) asm("__wrap_" RUN_SYMBOL);
void runInTeams(ThreadPool& pool, int64_t count,
                ThreadPool::TeamTask task) asm("__wrap_" TEAMS_SYMBOL);

namespace {

/// What is assumed for starting the workers on a job, and for waiting for them.
constexpr std::chrono::microseconds kBarrier{2};

Clock::duration saved{};

}  // namespace

Clock::time_point now() { return realNow() - saved; }

void run(ThreadPool& pool, int64_t count, ThreadPool::Task task) {
  if (pool.size() == 1 || count <= 1) {
    for (int64_t i = 0; i < count; ++i) task(i, 0);
    return;
  }
  const Clock::time_point began = now();
  Clock::time_point last = began;
  std::priority_queue free{std::greater<>(), std::vector(pool.size(), began)};
  for (int64_t i = 0; i < count; ++i) {
    const Clock::time_point before = now();
    task(i, 0);
    const Clock::time_point end = free.top() + (now() - before);
    free.pop();
    free.push(end);
    last = std::max(last, end);
  }
  saved = realNow() - (last + kBarrier);
}

void runInTeams(ThreadPool& pool, int64_t count, ThreadPool::TeamTask task) {
  ThreadPool team(pool.teamSize(count));
  run(pool, count, [&](int64_t i, int) { task(i, team); });
}

}  // namespace regrad::bench
