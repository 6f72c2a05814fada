#pragma once

#include <span>

#include "ir/pattern.hpp"

// Mixed precision on a CPU, whose kernels read and write float32. What waits for a later part of
// the step is held in bfloat16, and widened when its turn comes.

namespace regrad::rewrites {

constexpr std::string_view kHoldingName = "HoldInBfloat16";

/// The parts of a training step, in order.
enum class Stage : int64_t { forward, backward, update };

struct Holding {
  FunctionRef<Stage(const Node&)> stageOf;
  bool holds;           ///< false leaves all tensors in float32
  bool roundsOperands;  ///< of the marked nodes, for kernels that would not
};

/// Whether any has ops::kMayRound.
bool hasMixedPrecision(std::span<const Node* const> nodes);

/// Rebuilds differentiated `results`, of static shapes, in a new graph if it `holds`. A tensor is
/// held narrow if its later readers would round it anyway. So is a product's result, which is then
/// rounded for all readers alike, and what follows from it element by element is computed again.
Values heldIn16Bits(const Values& results, Graph& target, const Holding& options,
                    RuleCounts& counts);

}  // namespace regrad::rewrites
