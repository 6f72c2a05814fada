#pragma once

#include <vector>

#include "kernels/convert.hpp"
#include "kernels/tile/machine_code.hpp"
#include "kernels/tile/steps.hpp"
#include "kernels/tile/tiling.hpp"
#include "kernels/tile/transfer.hpp"
#include "kernels/tile_program.hpp"

namespace regrad::kernels::tile {

/// How the tiles of an input reach the steps.
struct Load {
  enum class Way {
    inPlace,  ///< the slot points into the input
    uniform,  ///< one element is repeated kGroup times
    copied,   ///< into the slot's own memory, which serves again while the tile's offset stays
  };
  Way way;
  DType dtype;
  Codec codec;
  Ints strides;  ///< from tile to tile
  Runs runs;
};

/// An output that sums nothing.
struct Store {
  int output;
  int slot;
  DType dtype;
  Codec codec;
  /// The inputs still read after it is computed. If it shares memory with one, it is held back to
  /// the end of each tile.
  std::vector<int> readLater;
};

/// An output that sums. Boxes that share a place in it each add to their own part of
/// partials[parts, size]. With one part, that is the output itself.
struct Sum {
  enum class Way {
    inPlace,     ///< nothing is summed within a tile, so the steps add straight to the partials
    eachTile,    ///< the value is folded into the partials after each tile
    afterSweep,  ///< the steps add up a box's tiles along the last axis, and that is folded
  };
  Way way;
  int output;
  int slot;
  Ints strides;      ///< from tile to tile
  Ints partStrides;  ///< from box to box
  Runs runs;
  int64_t places;  ///< that a whole tile touches
  int64_t size;
  int64_t parts;
  size_t partialsAt;  ///< bytes into the scratch
};

/// Everything about a run that its pointers do not decide.
struct Plan {
  Tiling tiling;
  Ints denseStrides;  ///< from tile to tile
  std::vector<Load> loads;
  std::vector<double> constants;
  std::vector<Store> stores;
  std::vector<Sum> sums;
  Steps steps;
  std::shared_ptr<const MachineCode> code;  ///< may be null
  std::vector<int> prefetchedSlots;  ///< those of dense arrays, if they are likely not in cache
  int64_t tasks;

  /// The scratch holds a frame for each worker, and then the partial sums. A frame holds the
  /// memory of each slot, then a pointer for each slot, then the state of each load.
  Ints slotOffsets;  ///< in elements, with the total as the last
  size_t frameBytes;
  size_t scratchBytes;
};

/// Where a load reads, and what its slot holds.
struct LoadState {
  int64_t origin;  ///< the offset of the first tile along the last axis of the grid
  int64_t heldOffset;
  int64_t heldCount;
};

/// For a shape that is not empty.
Plan makePlan(const TileProgram& program, int threads);

/// The shape of an output, with 1 for each summed axis.
Ints keptShape(const TileProgram& program, const TileProgram::Output& output);

}  // namespace regrad::kernels::tile
