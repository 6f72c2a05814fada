#pragma once

#include "ops/movement.hpp"

namespace regrad::ops {

inline bool isView(const Node& node) { return node.is(kReshape) || isStridedView(node); }

/// The value whose memory `value` is a view of, on a device that uses views.
inline Value baseOf(Value value) {
  while (isView(value.node())) value = value.operand(0);
  return value;
}

}  // namespace regrad::ops
