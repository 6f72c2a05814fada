#pragma once

#include <string>

#include "session/stages.hpp"

namespace regrad::session {

/// Runs a prepared computation again to see which tensors are finite. Then it follows the first
/// operand of an ops::allFinite that is not back to its cause, and describes that; or gives "".
std::string findCauseOfNotFinite(Engine& engine, const Values& results, const Given& given);

}  // namespace regrad::session
