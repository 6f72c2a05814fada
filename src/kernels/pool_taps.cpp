#include "kernels/pool_taps.hpp"

#include <algorithm>
#include <numeric>

namespace regrad::kernels {
namespace {

/// The lists of `leading`, extended by one more axis of the window.
TapLists withAxis(const TapLists& leading, const Window& window, size_t axis) {
  const int64_t size = window.input[axis];
  TapLists lists{leading.sources * size, {0}, {}};
  for (int64_t result = 0; result < leading.results(); ++result) {
    for (int64_t output = 0; output < window.output[axis]; ++output) {
      const int64_t first = output * window.strides[axis] - window.padBefore[axis];
      for (const int64_t line : leading[result]) {
        for (int64_t tap = 0; tap < window.taps[axis]; ++tap) {
          const int64_t input = first + tap * window.dilations[axis];
          if (input >= size) break;
          if (input >= 0) lists.taps.push_back(line * size + input);
        }
      }
      lists.starts.push_back(std::ssize(lists.taps));
    }
  }
  return lists;
}

TapLists transposed(const TapLists& lists) {
  TapLists readers{lists.results(), Ints(lists.sources + 1), Ints(lists.taps.size())};
  for (const int64_t source : lists.taps) ++readers.starts[source + 1];
  std::partial_sum(readers.starts.begin(), readers.starts.end(), readers.starts.begin());
  Ints next = readers.starts;
  for (int64_t result = 0; result < lists.results(); ++result) {
    for (const int64_t source : lists[result]) readers.taps[next[source]++] = result;
  }
  return readers;
}

}  // namespace

int64_t TapLists::longest() const {
  int64_t most = 0;
  for (int64_t i = 0; i < results(); ++i) most = std::max(most, std::ssize((*this)[i]));
  return most;
}

PoolTaps poolTaps(const Window& window) {
  PoolTaps taps;
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    TapLists& lists = axis + 1 == window.input.size() ? taps.columns : taps.lines;
    lists = withAxis(lists, window, axis);
  }
  return taps;
}

PoolTaps transposed(const PoolTaps& taps) {
  return {transposed(taps.lines), transposed(taps.columns)};
}

}  // namespace regrad::kernels
