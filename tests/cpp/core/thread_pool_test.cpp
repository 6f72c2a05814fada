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

}  // namespace
}  // namespace regrad
