#pragma once

#include "onnx/format/file.hpp"
#include "regrad/losses.hpp"
#include "runtime/runtime.hpp"

// Fits a loss to a model. The runtime is told of each choice that the user did not make.

namespace regrad {

/// The loss with each term that takes logits moved back to them, where it was given probabilities.
/// Throws on a tensor that the model lacks.
Loss onLogits(const Loss& loss, const onnx::File& file, Runtime& runtime);

/// The loss that suits the model's output and the one array of `batch` that is not an input.
Loss lossFor(const Feed& batch, const onnx::File& file, Runtime& runtime);

}  // namespace regrad
