#pragma once

#include <vector>

#include "base/ints.hpp"
#include "kernels/tile/transfer.hpp"

namespace regrad::kernels::tile {

/// Cuts a shape into tiles, and the grid of tiles into boxes.
///
/// A tile is some rows of one axis, the last of the grid, with all the axes after it: a contiguous
/// range of a dense array. A box is the unit of work, and has partial sums of its own. Both depend
/// on the shapes alone, and so does the order of every sum.
struct Tiling {
  struct Axis {
    int64_t tiles;
    int64_t boxTiles;  ///< in a whole box
    int64_t boxes;
  };

  /// `sums` has the strides of each output that sums, with 0 for its summed axes.
  Tiling(const Ints& shape, const std::vector<Ints>& sums);

  /// An array's strides from tile to tile.
  Ints gridStrides(const Ints& strides) const;
  /// Where an array has the elements of a whole tile.
  Runs runsOf(const Ints& strides) const;
  /// The number of places in an array that a whole tile touches.
  int64_t placesOf(const Ints& strides) const;

  int64_t rowsOf(int64_t tile) const { return std::min(tileShape[0], rows - tile * tileShape[0]); }

  std::vector<Axis> grid;
  int64_t boxCount = 1;
  Ints tileShape;
  int64_t rows;  ///< of the axis that is cut
  int64_t rowElements;
  int64_t tileElements;
};

}  // namespace regrad::kernels::tile
