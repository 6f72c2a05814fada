#pragma once

#include "plan/backend.hpp"

namespace regrad::plan {

/// The last step that reads or writes each buffer.
std::vector<size_t> lastUses(const Plan& plan);

/// Whether `step` stays right if its output is written to `buffer`, which it may read.
bool canWriteTo(const Step& step, size_t output, size_t buffer, const Backend& backend);

/// Moves to a result's memory each arena buffer that a kernel may overwrite with that result.
void workInResults(Plan& plan, const Backend& backend);

/// Gives each arena buffer its offset. An output takes the memory of an input that is read for the
/// last time, where the kernel allows that. Memory rests for the plan's overlap before it is used
/// again, so that sharing it makes no step wait for another.
void assignMemory(Plan& plan, const Backend& backend);

}  // namespace regrad::plan
