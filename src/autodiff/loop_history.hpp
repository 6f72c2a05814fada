#pragma once

#include "ops/scan.hpp"

namespace regrad::autodiff {

/// What a loop keeps of each trip, beside its state, so that the way back repeats no product.
struct History {
  Values ofBody;  ///< values of the loop's body
  Values ofTrip;  ///< the same, as the trip has them
};

/// `back` is what the way back computes, from the trip of `scan` on `arguments`.
History historyFor(const Node& scan, const ops::ScanOperands& arguments, const Values& back);

}  // namespace regrad::autodiff
