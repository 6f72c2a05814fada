#pragma once

#include "onnx/format/file.hpp"

namespace regrad {

/// The model that computes these tensors and no more. One that was no output has no declared type.
/// A part stays, with all its weights, while any of its nodes does.
std::shared_ptr<const onnx::File> cutTo(const onnx::File& file, const onnx::Names& tensors);

/// The same, with the types and shapes that can be inferred.
std::shared_ptr<const onnx::File> withOutputs(const onnx::File& file, const onnx::Names& tensors);

}  // namespace regrad
