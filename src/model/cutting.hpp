#pragma once

#include "onnx/format/file.hpp"

namespace regrad {

/// The ModelProto with the nodes of `file.graph()` in place of its own, and no functions.
onnx::Message withFunctionsInlined(const onnx::File& file);

/// The model that computes these tensors and no more, with the types and shapes that can be found.
/// A part stays, with all its weights, while any of its nodes does.
std::shared_ptr<const onnx::File> withOutputs(const onnx::File& file, const onnx::Names& tensors);

}  // namespace regrad
