#pragma once

#include <memory>
#include <memory_resource>
#include <vector>

#include "ir/graph.hpp"
#include "ops/movement.hpp"

namespace regrad::plan {

/// What a run computes. The results come first; the caller may look at them and stop there.
/// Only then do the updates overwrite their inputs.
struct Computation {
  struct Update {
    Value input;
    Value next;
  };
  Values results;
  std::vector<Update> updates{};
  /// The bytes that its tensors should take at once, by computing some twice; 0 for no limit.
  size_t budget = 0;

  /// Results, then each update's input and next value.
  Values values() const;
  /// The same computation of other values, in that order.
  Computation with(const Values& values) const;
};

struct Buffer {
  enum class Kind { arena, input, result, constant };
  Kind kind = Kind::arena;
  size_t bytes = 0;
  size_t place = 0;  ///< the offset in the arena, or the number of the input or result
  const void* constant = nullptr;
};

/// A value, and where its elements lie.
struct Placed {
  Value value;
  size_t buffer = 0;
  ops::Layout layout;
  bool used = true;  ///< false for an output that nothing reads
};

/// A fused step has these in its code, and not among its inputs.
inline bool isLiteral(Value value) { return value.is(kConstant) && value.count() == 1; }

struct Slabs;

using Nodes = SmallVector<const Node*, 4>;
using Places = std::pmr::vector<Placed>;

/// One kernel's work.
struct Step {
  enum class Kind {
    node,   ///< one node, with its inputs and outputs in order, and any that it continues with
    fused,  ///< element-wise nodes of one shape and sums of them, oldest first
    copy,   ///< from one layout to another, with no nodes
    slabs,  ///< the nodes of several kernels, run on a few rows at a time (see plan/slabs.hpp)
  };
  Kind kind = Kind::node;
  Nodes nodes;
  Places inputs;
  Places outputs;
  std::shared_ptr<const Slabs> slabs{};
};

/// A computation of static shapes as steps over buffers. It borrows the graph.
struct Plan {
  Plan() = default;
  Plan(Plan&&) = default;
  Plan& operator=(Plan&&) = delete;  // it would free the lists before their steps

  /// Holds the steps' lists of places. A copy of a step has lists of its own.
  std::unique_ptr<std::pmr::memory_resource> lists =
      std::make_unique<std::pmr::monotonic_buffer_resource>();
  std::vector<InputKey> inputs;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  size_t firstUpdateStep = 0;
  size_t arenaBytes = 0;
  size_t overlap = 0;  ///< as in Capabilities, or 0 where memory is short
};

}  // namespace regrad::plan
