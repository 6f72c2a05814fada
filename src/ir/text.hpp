#pragma once

#include <string>
#include <vector>

#include "ir/value.hpp"

namespace regrad {

/// The computation of `results`, a line for each node:
///   %2 = transpose(%1) perm=[1, 0] : float32[3, N]  # Transpose node 't'
/// The last line returns the results, under `names` where there are any.
std::string toText(const Values& results, const std::vector<std::string>& names = {});

}  // namespace regrad
