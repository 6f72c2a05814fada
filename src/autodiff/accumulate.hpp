#pragma once

#include "ir/value.hpp"

namespace regrad::autodiff {

/// The sum of the gradients that reach one value from its users.
Value accumulate(const Values& parts);

}  // namespace regrad::autodiff
