#pragma once

#include "backends/cpu/tuned.hpp"

namespace regrad::backends {

/// The rows for updates of some rows of a table.
std::vector<Tuned> updateKernels();

}  // namespace regrad::backends
