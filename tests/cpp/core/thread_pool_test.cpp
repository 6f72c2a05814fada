#include "base/thread_pool.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>
#include <vector>

namespace regrad {
namespace {

bool runsEachTaskOnce(ThreadPool& pool, int64_t count) {
  std::vector<int> runs(count);
  pool.run(count, [&](int64_t task, int worker) { runs[task] += worker < pool.size() ? 1 : 2; });
  return runs == std::vector<int>(count, 1);
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int64_t count = 0; count < 200; ++count) ASSERT_TRUE(runsEachTaskOnce(pool, count));
  }
}

TEST(ThreadPool, WorksOnBothSidesOfAFork) {
  ThreadPool pool(3);
  ASSERT_TRUE(runsEachTaskOnce(pool, 100));
  int status = -1;
  // Under qemu 7.2, a child can start threads only if the newest thread has forked it.
  std::thread([&] {
    const pid_t child = fork();
    if (child == 0) _exit(runsEachTaskOnce(pool, 100) ? 0 : 1);
    waitpid(child, &status, 0);
  }).join();
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(runsEachTaskOnce(pool, 100));
}

}  // namespace
}  // namespace regrad
