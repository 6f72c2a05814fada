#pragma once

#include <optional>

#include "ops/movement.hpp"

namespace regrad::plan {

inline bool isView(const Node& node) { return node.is(ops::kReshape) || ops::isStridedView(node); }
inline ops::Layout denseLayout(Value value) { return {0, denseStrides(value.sizes())}; }

/// Whether the elements are consecutive and in row-major order, from whatever offset.
bool isDense(const Ints& sizes, const Ints& strides);

/// The strides that give the same elements the shape `to`, where there are any.
std::optional<Ints> reshapedStrides(const Ints& sizes, const Ints& strides, const Ints& to);

}  // namespace regrad::plan
