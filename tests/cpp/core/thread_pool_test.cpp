#include <gtest/gtest.h>

#include "core/each_task.hpp"

namespace regrad {
namespace {

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int64_t count = 0; count < 200; ++count) ASSERT_TRUE(runsEachTaskOnce(pool, count));
  }
}

TEST(ThreadPool, BeginsARoundOnceTheOneBeforeIsOver) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int64_t count = 1; count < 10; ++count) {
      // Each round writes one row from all of the other.
      constexpr int64_t kRounds = 300;
      std::array rows = {std::vector<int64_t>(count), std::vector<int64_t>(count)};
      pool.runRounds(kRounds, count, [&](int64_t round, int64_t task, int) {
        rows.at(1 - round % 2)[task] = std::ranges::min(rows.at(round % 2)) + 1;
      });
      ASSERT_EQ(rows[0], std::vector(count, kRounds));
    }
  }
}

TEST(ThreadPool, GivesEachOfFewTasksAPoolOfItsOwn) {
  ThreadPool pool(7);
  for (int64_t turn = 0; turn < 300; ++turn) {
    const int64_t count = 1 + turn % 7;
    std::vector<int> successes(count);
    pool.runInTeams(count, [&](int64_t task, ThreadPool& team) {
      for (int job = 0; job < 3; ++job)
        successes[task] += team.size() == 7 / count && runsEachTaskOnce(team, turn % 11) ? 1 : 0;
    });
    ASSERT_EQ(successes, std::vector<int>(count, 3));
    ASSERT_TRUE(runsEachTaskOnce(pool, turn % 13));
  }
}

}  // namespace
}  // namespace regrad
