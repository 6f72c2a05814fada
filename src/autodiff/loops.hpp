#pragma once

#include "ir/pattern.hpp"

namespace regrad::autodiff {

/// The gradient rule of ops::kScan, for the inputs that are `wanted`.
Values scanGradient(const Node& node, const Values& g, const std::vector<bool>& wanted,
                    RuleCounts& counts);

}  // namespace regrad::autodiff
