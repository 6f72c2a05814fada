#pragma once

#include <optional>

#include "generate/kv_cache.hpp"
#include "generate/probe.hpp"

namespace regrad::generate {

/// The rewrite is switched and counted like a pattern.
constexpr std::string_view kInPlaceName = "UpdateCacheInPlace";

/// One tensor of a decoder's cache.
struct GrowingTensor {
  Value past;     ///< a stand-in, with a row on `axis` for each earlier token
  Value present;  ///< the output that the model makes of it
  int64_t axis;
  Value blocks;  ///< of the CacheTensor that takes its place
};

struct InPlace {
  Values results;  ///< and after them, the new tokens' rows of each tensor
  std::vector<CacheLayout> layouts;
};

/// `results`, with attention that reads each cache where it lies. That takes a model which only
/// appends to each past, and attends to what that gives. Attention must have been recognised.
std::optional<InPlace> withCacheInPlace(const Values& results,
                                        const std::vector<GrowingTensor>& tensors,
                                        const Lengths& lengths);

}  // namespace regrad::generate
