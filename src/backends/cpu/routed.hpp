#pragma once

#include "backends/cpu/tuned.hpp"

namespace regrad::backends {

/// The rows for the products of ops/routed.hpp.
std::vector<Tuned> routedKernels();

}  // namespace regrad::backends
