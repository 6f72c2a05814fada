#pragma once

#include "ir/pattern.hpp"

namespace regrad::rewrites {

constexpr std::string_view kNarrowingName = "ComputeOnlyRowsRead";

/// Where only some positions along an axis of a tensor are read, as a classifier reads one token,
/// computes only those, as far back as nothing else needs the others. That takes knowing all of a
/// value's users, so it is a pass over `results`, not a Pattern.
Values narrowToRowsRead(const Values& results, RuleCounts& counts);

}  // namespace regrad::rewrites
