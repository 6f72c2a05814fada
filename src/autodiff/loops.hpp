#pragma once

#include "autodiff/vmap.hpp"
#include "ir/pattern.hpp"
#include "ops/batch.hpp"

namespace regrad::autodiff {

/// The gradient rule of an ops::kScan that does not stop, for the inputs that are `wanted`.
Values scanGradient(const Node& node, const Values& g, const std::vector<bool>& wanted,
                    RuleCounts& counts);

/// The batching rule of ops::kScan. A result that all members share is absent.
Values batchScan(const Node& node, const Batch& batch, Draws draws);

}  // namespace regrad::autodiff
