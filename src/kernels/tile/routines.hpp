#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/scalar.hpp"

namespace regrad::kernels::tile {

/// Functions applied in one pass, each to the result of the one before as its first operand. Each
/// rounds as it would alone, so how instructions are chained never changes a bit. No functions
/// copy.
using Chain = std::vector<Scalar>;

constexpr int kMostOperands = 6;

/// A value that is the same across a tile is held as this many copies: four of the widest vectors.
constexpr int64_t kUniformFloats = 64;

struct Operand {
  int slot;
  int stride;  ///< 1, or 0 for a uniform value
};

struct Step;

/// Computes `count` elements. `slots` says where each array is. The result may overwrite an
/// operand.
using Routine = void (*)(const Step& step, float* const* slots, int64_t count);

struct Step {
  Routine routine;
  int result;  ///< a slot
  int operandCount;
  std::array<Operand, kMostOperands> operands;
};

/// Null where no routine is compiled for the chain.
Routine findRoutine(const Chain& chain);

}  // namespace regrad::kernels::tile
