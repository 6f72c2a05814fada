#pragma once

#include "plan/fusion.hpp"

namespace regrad::plan {

/// The same groups, with an activation made again for the matrix product that gives a weight's
/// gradient, where what it is made from is held until then anyway. That costs about as much as
/// reading it back from memory would.
std::vector<Group> withActivationsRemade(std::vector<Group> groups, const Uses& uses,
                                         const Backend& backend);

}  // namespace regrad::plan
