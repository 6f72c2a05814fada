#pragma once

#include <optional>
#include <span>

#include "ops/views.hpp"

namespace regrad::plan {

using ops::baseOf;
using ops::isView;

ops::Layout denseLayout(Value value);

/// Whether the elements are consecutive and in row-major order, from whatever offset.
bool isDense(const Ints& sizes, std::span<const int64_t> strides);

/// The strides that give the same elements the shape `to`, where there are any.
std::optional<Ints> reshapedStrides(const Ints& sizes, std::span<const int64_t> strides,
                                    const Ints& to);

inline size_t bytesOf(Value value) { return regrad::bytesOf(value.dtype(), value.count()); }

}  // namespace regrad::plan
