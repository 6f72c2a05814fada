#pragma once

namespace regrad {

/// Gives this thread's InterruptScope its turn, if one is due. Call it only where an exception of
/// any type leaves nothing half done.
void pollInterrupt();

}  // namespace regrad
