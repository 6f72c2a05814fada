#pragma once

#include <string>

#include "runtime/segments.hpp"

namespace regrad {

/// Runs a prepared computation again to see which tensors are finite. Then it follows the first
/// operand of an ops::allFinite that is not back to its cause, and describes that; or gives "".
std::string findCauseOfNotFinite(Runtime& runtime, const Values& results,
                                 const Arguments& arguments);

}  // namespace regrad
