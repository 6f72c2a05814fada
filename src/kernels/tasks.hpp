#pragma once

#include <algorithm>
#include <cstdint>

#include "base/ints.hpp"
#include "base/thread_pool.hpp"

namespace regrad::kernels {

/// A few microseconds of streaming: less than this is not worth handing to another thread.
constexpr int64_t kTaskElements = int64_t{16} * 1024;

/// How many items of `elements` each make a task.
constexpr int64_t itemsPerTask(int64_t elements) {
  return ceilDiv(kTaskElements, std::max<int64_t>(elements, 1));
}

/// Calls work(begin, end) on consecutive ranges of [0, count), where an item has about
/// `elementsEach` elements. The ranges do not depend on the pool.
template <class Work>
void forRanges(ThreadPool& pool, int64_t count, int64_t elementsEach, const Work& work) {
  const int64_t items = itemsPerTask(elementsEach);
  pool.run(ceilDiv(count, items),
           [&](int64_t task, int) { work(task * items, std::min(count, (task + 1) * items)); });
}

/// The length of the fewest near-equal pieces of at most about `most` that cover `size`.
constexpr int64_t evenPiece(int64_t size, int64_t most, int64_t multiple = 1) {
  if (size <= most) return std::max<int64_t>(size, 1);
  return std::min(size, roundUp(ceilDiv(size, ceilDiv(size, most)), multiple));
}

}  // namespace regrad::kernels
