#pragma once

#include <optional>
#include <vector>

#include "kernels/tile/routines.hpp"
#include "kernels/tile_program.hpp"

namespace regrad::kernels::tile {

/// What a tile does with the slot of an output.
enum class Write { assign, add, nothing };

/// The work of one tile. Slots are numbered: inputs, constants, outputs, temporaries.
struct Steps {
  std::vector<Step> list;
  int slotCount = 0;
  int firstTemporary = 0;
  DType real = DType::float32;
  std::vector<std::optional<Chain>> chains{};  ///< of each step; absent for one that rounds
  Ints numbers{};                              ///< the slots of the constants that are not NaN
};

/// Drops unused instructions, chains the rest, and lets dead temporaries be reused.
/// `uniform` says of each input whether it is the same across a tile.
Steps compileSteps(const TileProgram& program, const std::vector<bool>& uniform,
                   const std::vector<Write>& writes);

}  // namespace regrad::kernels::tile
