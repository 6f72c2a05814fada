#pragma once

#include "runtime/run.hpp"
#include "runtime/runtime.hpp"

namespace regrad {

/// Plans the computation and makes its executable, within the session's limit on memory or, for
/// training on the host, within what the machine has left. Gives the keys of its inputs.
std::vector<InputKey> loadWithinLimit(Runtime& runtime, CompiledPlan& compiled);

}  // namespace regrad
