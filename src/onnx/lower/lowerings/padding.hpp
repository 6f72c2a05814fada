#pragma once

#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {

/// `lengths`, which an op takes for those of sequences that start at position 0. Where the graph
/// counted them off a mask, a mask that says anything else, such as left padding, fails the run.
///
/// An op that packs its cache gives the number of its `fresh` tokens. Only they must be unbroken,
/// since padding that earlier steps left in the mask is no longer in the cache.
Value checkedPadding(Value lengths, std::optional<Dim> fresh = std::nullopt);

}  // namespace regrad::onnx
