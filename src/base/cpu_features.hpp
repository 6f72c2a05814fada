#pragma once

namespace regrad::system {

/// Whether this is an Arm CPU with SDOT and UDOT. Only the operating system can tell.
bool hasArmDotProduct();

/// Whether functions on x86-64 follow Microsoft's calling convention, and not System V's.
bool usesMicrosoftCalls();

}  // namespace regrad::system
