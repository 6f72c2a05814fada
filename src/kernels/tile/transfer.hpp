#pragma once

#include <cstdint>

#include "base/ints.hpp"

// Moves between a tile, which is contiguous float32, and arrays with any strides.

namespace regrad::kernels::tile {

/// Where the elements of a tile lie in an array: in runs of `length`, `stride` apart within a run.
struct Runs {
  int64_t length = 1;
  int64_t stride = 0;
  Ints starts;
};

/// A tile that is loaded has room for this many more elements, the widest vector.
constexpr int64_t kTileSlack = 16;

/// The routines of this CPU. Each takes the first `count` elements of a tile.
struct Transfers {
  void (*loadFloats)(const float* array, const Runs& runs, float* tile, int64_t count);
  void (*loadBools)(const uint8_t* array, const Runs& runs, float* tile, int64_t count);
  void (*storeBools)(const float* tile, uint8_t* array, int64_t count);
  /// Adds each element to its place. The stride is 0 or 1.
  void (*fold)(const float* tile, const Runs& runs, float* array, int64_t count);
  /// sums[i] = the sum over p of partials[p * stride + i]
  void (*sumParts)(const float* partials, int64_t parts, int64_t stride, float* sums,
                   int64_t count);
};

Transfers transfers();

}  // namespace regrad::kernels::tile
