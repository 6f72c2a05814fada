#pragma once

#include "ir/graph.hpp"
#include "ops/elementwise.hpp"

namespace regrad::ops {

/// The type rule of an op whose result is like its first input, a floating tensor with an axis.
inline Types likeFloatInput(const Node& node) {
  const Value x = node.input(0);
  if (!isFloat(x.dtype()) || x.rank() == 0) {
    fail("{} takes a floating tensor with at least one axis, not {}", node.op().name,
         toString(x.type()));
  }
  return {x.type()};
}

/// Input `i` in at least float32: a sum of squares soon passes the range of float16.
inline Value widened(const Node& node, size_t i) {
  const Value x = node.input(i);
  return x.dtype() == DType::float64 ? x : cast(x, DType::float32);
}

}  // namespace regrad::ops
