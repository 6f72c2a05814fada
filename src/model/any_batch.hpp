#pragma once

#include "onnx/format/file.hpp"

// A session maps a whole model of batch 1 over its samples. A part must take them all at once,
// since what surrounds it may compare them.

namespace regrad {

/// The model with the 1 out of its reshapes, so that `inputs`, whose first axis is declared as 1,
/// may have any size there. Throws unless each tensor then has its samples along its first axis.
std::shared_ptr<const onnx::File> withAnyBatch(const onnx::File& file, const onnx::Names& inputs);

}  // namespace regrad
