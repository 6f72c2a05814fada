#pragma once

#include <cstdint>

#include "base/ints.hpp"

// Moves between a tile, which is contiguous, and arrays with any strides.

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
template <class T>
struct Transfers {
  void (*loadReals)(const T* array, const Runs& runs, T* tile, int64_t count);
  void (*loadBools)(const uint8_t* array, const Runs& runs, T* tile, int64_t count);
  void (*storeBools)(const T* tile, uint8_t* array, int64_t count);
  /// Adds each element to its place. The stride is 0 or 1.
  void (*fold)(const T* tile, const Runs& runs, T* array, int64_t count);
  /// sums[i] = the sum over p of partials[p * stride + i]
  void (*sumParts)(const T* partials, int64_t parts, int64_t stride, T* sums, int64_t count);
};

template <class T>
Transfers<T> transfers();

}  // namespace regrad::kernels::tile
