#pragma once

#include "plan/plan.hpp"

namespace regrad::plan {

/// For each step, the first one that is alike, which may be itself. Such steps, as repeated layers
/// give, have nodes of the same forms that are wired in the same way, the same literals, the same
/// strides, and constants in the same places. Only the addresses and contents of operands differ.
std::vector<size_t> firstAlike(const Plan& plan);

}  // namespace regrad::plan
