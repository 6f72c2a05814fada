#pragma once

#include "backends/cuda/work.hpp"

// An LSTM or a GRU, or its gradient, as one kernel.

namespace regrad::backends::cuda {

/// A block reads all the weights at each time, so large ones are better off with a product for
/// each.
bool hasRecurrenceKernel(const Node& node);
/// Whether the input is a gradient of zeros that the kernel need not read.
bool ignoresInput(const Node& node, size_t input, const ops::Layout& layout);
void addRecurrence(Work& work, const plan::Step& step);

}  // namespace regrad::backends::cuda
