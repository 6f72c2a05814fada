#pragma once

#include "backends/cuda/stream_assignment.hpp"
#include "backends/cuda/work.hpp"

// A model has hundreds of small jobs that differ only in their arguments: a cast, a check and an
// update for each weight. Those that do not depend on each other share a launch.

namespace regrad::backends::cuda {

/// The numbers of all `jobs`, in batches, and in an order that respects the memory that each uses.
/// Work that is no job, and is null there, stays alone and in order. A job waits until something
/// needs it, and then takes along all others of its text that are ready.
std::vector<Ints> inBatches(const std::vector<const Job*>& jobs,
                            std::span<const std::vector<Access>> accesses);

/// One launch for such a batch.
void addBatch(Work& work, const std::vector<const Job*>& jobs);

}  // namespace regrad::backends::cuda
