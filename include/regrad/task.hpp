#pragma once

#include "regrad/dataset.hpp"

#pragma GCC visibility push(default)
namespace regrad::detail {

/// The rows to train on, and a random `share` of all, at least one, to validate on.
std::array<std::shared_ptr<const Dataset>, 2> hold_out(const std::shared_ptr<const Dataset>& data,
                                                       double share, std::uint64_t seed);
/// The flag of the loss that compares `prediction` with the array `name`.
std::string suitable_loss(const Dataset& data, const std::string& name,
                          const TensorInfo& prediction);

}  // namespace regrad::detail
#pragma GCC visibility pop
