#pragma once

#include <optional>
#include <span>

#include "ops/movement.hpp"

namespace regrad::plan {

inline bool isView(const Node& node) { return node.is(ops::kReshape) || ops::isStridedView(node); }
ops::Layout denseLayout(Value value);

/// Whether the elements are consecutive and in row-major order, from whatever offset.
bool isDense(const Ints& sizes, std::span<const int64_t> strides);

/// The strides that give the same elements the shape `to`, where there are any.
std::optional<Ints> reshapedStrides(const Ints& sizes, std::span<const int64_t> strides,
                                    const Ints& to);

/// The value whose memory `value` is a view of, on a device that uses views.
inline Value baseOf(Value value) {
  while (isView(value.node())) value = value.operand(0);
  return value;
}

inline size_t bytesOf(Value value) { return regrad::bytesOf(value.dtype(), value.count()); }

}  // namespace regrad::plan
