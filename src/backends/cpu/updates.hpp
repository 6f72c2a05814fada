#pragma once

#include "backends/cpu/tuned.hpp"

namespace regrad::backends {

/// The rows for updates of some rows of a table, and of state in fewer bits.
std::vector<Tuned> updateKernels();

}  // namespace regrad::backends
