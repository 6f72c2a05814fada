#pragma once

#include "ops/batch.hpp"

// Where the samples of a batch lie in the operands of an op.

namespace regrad::autodiff {

constexpr int kReadWhole = -1;

/// For each input of the node of `result`: the axis along which it is read at just the positions
/// that are read along `axis` of the result, if the two are of one size; or else kReadWhole. Empty
/// where the op has no such rule. Throws if it works along that axis.
Ints axesRead(Value result, int64_t axis);
[[noreturn]] void failMixing(const Node& node);

/// The batching rule of attention and recurrence, which keeps their fused kernels: the members are
/// more samples. Gives nothing for another op, or where the members differ in their weights.
Values batchAsSamples(const Node& node, const Batch& batch);

}  // namespace regrad::autodiff
