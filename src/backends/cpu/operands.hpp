#pragma once

#include <numeric>

#include "backends/cpu/tuned.hpp"
#include "kernels/instruction_set.hpp"
#include "ops/ops.hpp"

// What the tables of tuned kernels ask of a step's operands.

namespace regrad::backends {

inline const Node& nodeOf(const plan::Step& step) { return *step.nodes[0]; }

/// The number of elements on the axes from `begin` up to `end`.
inline int64_t span(Value x, int64_t begin, int64_t end) {
  const Ints& sizes = x.sizes();
  return std::accumulate(sizes.begin() + begin, sizes.begin() + end, int64_t{1}, std::multiplies());
}
inline int64_t count(Value x) { return x.count(); }

/// The type that a node's kernel computes in.
inline DType realOf(const Node& node) { return kernels::computedAs(node.input(0).dtype()); }

/// For the kernels that only choose among elements, and so are exact on 8-bit integers too.
inline bool isFilledFloatOrByte(const Node& node) {
  const DType dtype = node.input(0).dtype();
  return isFilledFloat(node) || ((dtype == DType::int8 || dtype == DType::uint8) && isFilled(node));
}

inline bool usesBfloat16(const Node& node) {
  return (node.has(ops::kMayRound) || node.dtype() == DType::bfloat16) &&
         kernels::hasBfloat16Products();
}

inline bool always(const Node& /*node*/) { return true; }

}  // namespace regrad::backends
