#pragma once

#include <string>

namespace regrad::session {

class Trainer;

/// Tells apart models whose trained weights have the same names and shapes. It is the same for a
/// model and for what a session saves of it. Checkpoints hold it, so its definition cannot change.
std::string fingerprintOf(const Trainer& trainer);

}  // namespace regrad::session
