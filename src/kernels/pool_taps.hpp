#pragma once

#include <span>

#include "base/window.hpp"

namespace regrad::kernels {

/// For each position of a result, the positions of the source that it reads, in rising order.
struct TapLists {
  int64_t sources = 1;
  Ints starts{0, 1};
  Ints taps{0};

  int64_t results() const { return std::ssize(starts) - 1; }
  int64_t longest() const;
  std::span<const int64_t> operator[](int64_t result) const {
    return {taps.data() + starts[result], taps.data() + starts[result + 1]};
  }
};

/// A window over any number of axes, as one over two: the last axis, and the lines along it.
/// Taps that fall in the padding are left out.
struct PoolTaps {
  TapLists lines;
  TapLists columns;
};

/// The inputs that each output reads.
PoolTaps poolTaps(const Window& window);
/// The outputs that read each input.
PoolTaps transposed(const PoolTaps& taps);

}  // namespace regrad::kernels
