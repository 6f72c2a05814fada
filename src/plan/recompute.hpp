#pragma once

#include "plan/fusion.hpp"

namespace regrad::plan {

/// The same groups with some made later, and some run again shortly before their results are
/// needed, so that about `budget` bytes are in use at most, or as few as it finds a way to. A group
/// that runs again gives the same bits. None does once the updates have begun.
std::vector<Group> withRecomputation(const std::vector<Group>& groups, const Uses& uses,
                                     const Backend& backend, size_t budget);

}  // namespace regrad::plan
