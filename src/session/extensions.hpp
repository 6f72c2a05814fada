#pragma once

#include <vector>

#include "ir/pattern.hpp"

namespace regrad::session {

/// The patterns of `register_pattern`. Each keeps its own texts alive.
std::vector<Pattern> addedPatterns();

}  // namespace regrad::session
