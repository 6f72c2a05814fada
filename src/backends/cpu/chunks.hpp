#pragma once

#include "backends/schedule.hpp"
#include "plan/backend.hpp"

namespace regrad::backends {

/// The kernel of an ops::kInChunks. All threads work on one chunk of rows at a time, with the
/// kernels that `compile` gives for a plan of that chunk.
Kernel chunkKernel(const Node& node, const plan::Backend& backend, int threads,
                   FunctionRef<Compiled(const plan::Step&, const plan::Plan&)> compile);

}  // namespace regrad::backends
