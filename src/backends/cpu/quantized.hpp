#pragma once

#include "backends/cpu/tuned.hpp"

namespace regrad::backends {

/// The rows for products of codes.
std::vector<Tuned> quantizedKernels();

}  // namespace regrad::backends
