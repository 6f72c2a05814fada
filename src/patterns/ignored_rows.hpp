#pragma once

#include "patterns/logits.hpp"

namespace regrad::rewrites {

/// The rows whose `condition`, which has an element for each row, is `truth`.
struct RowMask {
  Value condition;
  bool truth;

  bool operator==(const RowMask&) const = default;
};

/// The rows whose labels the region's loss ignores, if each of the region's outputs is shown to be
/// zero there, or never to be read there.
std::optional<RowMask> ignoredRows(const LogitRegion& region, const Readers& readers);

}  // namespace regrad::rewrites
