#pragma once

namespace regrad::system {

/// Whether this is an Arm CPU with SDOT and UDOT. Only the operating system can tell.
bool hasArmDotProduct();

}  // namespace regrad::system
