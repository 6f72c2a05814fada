#pragma once

#include "base/file.hpp"
#include "regrad/dataset.hpp"

namespace regrad::data {

/// A frame as comma-separated text under a header, so that one set of rules reads both. Each number
/// has the fewest digits that give it back.
Bytes frameAsCsv(const DataFrame& frame, char decimal);

}  // namespace regrad::data
