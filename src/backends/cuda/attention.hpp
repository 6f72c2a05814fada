#pragma once

#include "backends/cuda/work.hpp"

// The two primitives of ops/tiled_attention.hpp.

namespace regrad::backends::cuda {

/// Whether cuDNN has a fused kernel for `node`. If not, this warns. The GPU must be current.
bool hasFusedAttention(Context& context, const Node& node);
/// Whether it reads that input in that layout, as it does the slices of one projection.
bool readsHeads(const Node& node, size_t input, const ops::Layout& layout);
void addAttention(Work& work, const plan::Step& step);

}  // namespace regrad::backends::cuda
