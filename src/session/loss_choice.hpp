#pragma once

#include "onnx/file.hpp"
#include "regrad/losses.hpp"
#include "session/engine.hpp"

// Fits a loss to a model. The engine is told of each choice that the user did not make.

namespace regrad::session {

/// The loss with each term that takes logits moved back to them, where it was given probabilities.
/// Throws on a tensor that the model lacks.
Loss onLogits(const Loss& loss, const onnx::File& file, Engine& engine);

/// The loss that suits the model's output and the one array of `batch` that is not an input.
Loss lossFor(const Feed& batch, const onnx::File& file, Engine& engine);

}  // namespace regrad::session
