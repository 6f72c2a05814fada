#pragma once

#include "backends/cuda/work.hpp"

namespace regrad::backends::cuda {

/// How the GPU runs the nodes of one op that is not element-wise.
struct Rule {
  const Primitive* op;
  void (*add)(Work& work, const plan::Step& step);
  /// Null for all nodes.
  bool (*takes)(const Node&) = nullptr;
  /// Null where every input must be dense.
  bool (*reads)(const Node&, size_t input, const ops::Layout&) = nullptr;
  bool (*overwrites)(size_t output, size_t input) = nullptr;
};

/// Null for a composite that must be expanded, and for a primitive that runs on the host.
/// Tiled attention has a rule, but is made only if `hasFusedAttention` too.
const Rule* ruleFor(const Node& node);

}  // namespace regrad::backends::cuda
