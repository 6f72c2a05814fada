#pragma once

#include "plan/backend.hpp"

namespace regrad::plan {

/// Orders a computation of static shapes, and gives each tensor a fixed place. Every composite left
/// in it must be one that `backend` has a kernel for.
Plan makePlan(const Computation& computation, const Backend& backend, bool fuse);

}  // namespace regrad::plan
