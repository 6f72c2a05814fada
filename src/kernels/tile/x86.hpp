#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/tile/routines.hpp"

namespace regrad::kernels::tile {

/// What a loop does for each vector of a tile. An instruction's value is its number.
struct Loop {
  struct Instruction {
    enum class Kind { load, uniform, apply, store };
    Kind kind;
    int slot = 0;
    Scalar function{};
    std::array<int, 3> operands{-1, -1, -1};
    bool isNumber = false;  ///< known not to be NaN
  };
  std::vector<Instruction> instructions;
  std::vector<int> streamed;  ///< the slots to prefetch
  DType real;
};

namespace x86 {

struct Assembled {
  Routine routine;  ///< for whole groups
  std::shared_ptr<const void> memory;
};

bool assembles(Scalar function);
/// For AVX-512 or AVX2, whichever the kernels use. Absent if neither, or if the registers run out.
std::optional<Assembled> assemble(const Loop& loop);

}  // namespace x86
}  // namespace regrad::kernels::tile
