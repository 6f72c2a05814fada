#pragma once

#include "ir/graph.hpp"

// Ops that move elements and compute nothing. Each function returns `x` where it would change
// nothing, and takes negative axes.

namespace regrad::ops {

extern const Primitive kReshape;    ///< dims: the shape
extern const Primitive kTranspose;  ///< "perm"
extern const Primitive kBroadcast;  ///< dims: the shape, of the input's rank
extern const Primitive kSlice;      ///< dims: starts, sizes; "steps"
extern const Primitive kSubsample;  ///< "steps"
extern const Primitive kPad;        ///< dims: starts, sizes; "steps"
extern const Primitive kConcat;     ///< "axis"

Value reshape(Value x, const Shape& shape);
/// Adds axes of size 1, at these places in the result.
Value unsqueeze(Value x, const Ints& axes);
Value squeeze(Value x, const Ints& axes);
/// Adds leading axes of size 1.
Value withRank(Value x, int64_t rank);
/// The vector `x` along `axis` of a tensor of `rank` axes, the others of size 1.
Value alongAxis(Value x, int64_t axis, int64_t rank);
/// The matrix whose rows are the axes before `axis`, which is in [0, rank].
Value flatten(Value x, int64_t axis);

/// Axis i of the result is axis perm[i] of `x`.
Value transpose(Value x, const Ints& perm);
Value moveAxis(Value x, int64_t from, int64_t to);
/// Swaps the last two axes.
Value transposeMatrix(Value x);
inline Value channelsLast(Value x) { return moveAxis(x, 1, -1); }
inline Value channelsFirst(Value x) { return moveAxis(x, -1, 1); }

/// To exactly `shape`, which has at least the rank of `x`.
Value broadcast(Value x, const Shape& shape);

/// result[i] = x[starts + i steps] for i < sizes, on each axis. Every such position is inside `x`.
Value slice(Value x, const Shape& starts, const Shape& sizes, const Ints& steps);
Value sliceAxis(Value x, int64_t axis, Dim start, Dim size, int64_t step = 1);
Value reverse(Value x, int64_t axis);
/// Every steps-th element on each axis, from the first.
Value subsample(Value x, const Ints& steps);

/// The adjoint of `slice`: zeros of shape `sizes`, with result[starts + i steps] = x[i].
Value pad(Value x, const Shape& starts, const Shape& sizes, const Ints& steps);
Value concat(const Values& parts, int64_t axis);

using Strides = SmallVector<int64_t, 5>;

/// Where a tensor's elements lie in memory, in elements.
struct Layout {
  int64_t offset = 0;
  Strides strides;
  bool operator==(const Layout&) const = default;
};

/// Whether `node` is a transpose, broadcast, slice or subsample: a new layout of the same memory.
bool isStridedView(const Node& node);
/// The layout of the result of such a node, from that of its input.
Layout viewLayout(const Node& node, Layout input);
/// Where input `i` of a pad or concat lies in the dense result.
Layout placement(const Node& node, size_t i);

}  // namespace regrad::ops
