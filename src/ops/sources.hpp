#pragma once

#include "ir/graph.hpp"

namespace regrad::ops {

extern const Primitive kIota;
extern const Primitive kRandom;

Value full(Graph& graph, const Shape& shape, double value, DType dtype);
inline Value zerosLike(Value x) { return full(x.graph(), x.shape(), 0, x.dtype()); }
inline Value onesLike(Value x) { return full(x.graph(), x.shape(), 1, x.dtype()); }

/// The int64 vector 0, ..., size - 1.
Value iota(Graph& graph, Dim size);
/// The same along `axis` of a tensor of `rank` axes, the others of size 1.
Value iota(Graph& graph, Dim size, int64_t axis, int64_t rank);

/// float32 numbers in [0, 1). Each is a function of `key` (int64[2]: seed and step), of `stream`,
/// which tells one use from another, and of its own position.
Value randomUniform(Value key, int64_t stream, const Shape& shape);

}  // namespace regrad::ops
