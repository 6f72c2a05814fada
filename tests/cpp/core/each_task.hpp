#pragma once

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/thread_pool.hpp"

namespace regrad {

inline bool runsEachTaskOnce(ThreadPool& pool, int64_t count) {
  std::vector<int> runs(count);
  pool.run(count, [&](int64_t task, int worker) { runs[task] += worker < pool.size() ? 1 : 2; });
  return runs == std::vector<int>(count, 1);
}

}  // namespace regrad
