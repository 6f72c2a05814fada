#pragma once

#include "backends/cuda/work.hpp"

namespace regrad::backends::cuda {

/// Whether cuDNN has a fused kernel for `node`, an attention or its gradient. The GPU must
/// be current.
bool hasFusedAttention(Context& context, const Node& node);
/// The mask may have any layout.
void addAttention(Work& work, const plan::Step& step);

}  // namespace regrad::backends::cuda
