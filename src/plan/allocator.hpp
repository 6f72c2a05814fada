#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace regrad::plan {

/// Memory that is in use from step `first` through step `last`.
struct Lifetime {
  size_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
};

struct Allocation {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

/// Aligned offsets in one arena, such that blocks in use together do not overlap. It checks that.
Allocation placeInArena(std::span<const Lifetime> blocks);

}  // namespace regrad::plan
