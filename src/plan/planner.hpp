#pragma once

#include "plan/backend.hpp"

namespace regrad::plan {

struct Choices {
  bool fuse = false;
  bool slabs = false;
  bool worksInResults = false;  ///< a result's memory may first hold what it is computed from
};

/// Orders a computation of static shapes, and gives each tensor a fixed place. Every composite left
/// in it must be one that `backend` has a kernel for.
Plan makePlan(const Computation& computation, const Backend& backend, Choices choices);

}  // namespace regrad::plan
