#pragma once

#include "ops/batch.hpp"

namespace regrad::autodiff {

/// The batching rule of attention and recurrence, which keeps their fused kernels: the members are
/// more samples. Gives nothing for another op, or where the members differ in their weights.
Values batchAsSamples(const Node& node, const Batch& batch);

}  // namespace regrad::autodiff
