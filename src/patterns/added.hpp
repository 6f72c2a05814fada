#pragma once

#include <string>
#include <vector>

#include "ir/pattern.hpp"

namespace regrad::rewrites {

/// The patterns of `register_pattern`. The `apply` of each keeps its texts alive.
std::vector<Pattern> added();
/// Replaces or removes the one of that name, and says whether there was one.
bool setAdded(const std::string& name, std::optional<Pattern> pattern);

}  // namespace regrad::rewrites
