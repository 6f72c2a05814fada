#pragma once

#include <array>
#include <cstdint>

#include "base/dtype.hpp"
#include "base/scalar.hpp"
#include "base/small_vector.hpp"

namespace regrad::kernels::tile {

/// Functions applied in one pass, each to the result of the one before as its first operand. Each
/// rounds as it would alone, so how instructions are chained never changes a bit. No functions
/// copy.
using Chain = SmallVector<Scalar, 6>;

constexpr int kMostOperands = 6;

/// Routines loop over groups of this many elements. A value that is the same across a tile is held
/// as one group.
constexpr int64_t kGroup = 32;

struct Operand {
  int slot;
  int stride;  ///< 1, or 0 for a uniform value
};

/// Steps read their arrays one after the other, which leaves memory idle much of the time. So each
/// step prefetches its share of the next tile, from all the arrays at once.
struct Lookahead {
  std::array<const void*, 4> arrays;
  int64_t offset;   ///< in elements
  int64_t advance;  ///< for each group; 0 turns it off
};

struct Step;

/// Computes `count` elements. `slots` says where each array is. The result may overwrite an
/// operand.
using Routine = void (*)(const Step& step, void* const* slots, int64_t count, Lookahead& ahead);

struct Step {
  Routine routine;
  int result;  ///< a slot
  int operandCount;
  std::array<Operand, kMostOperands> operands;
};

/// The size of a vector of the instruction set in use.
int64_t vectorBytes();

/// Null where no routine is compiled for the chain.
Routine findRoutine(const Chain& chain, DType real);

}  // namespace regrad::kernels::tile
