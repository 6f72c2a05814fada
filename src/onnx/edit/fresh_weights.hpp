#pragma once

#include <memory>

#include "onnx/format/file.hpp"

// New values for weights, drawn as PyTorch's layers draw theirs.

namespace regrad::onnx {

/// A BatchNormalization whose scale is among `weights` also forgets its running statistics.
std::shared_ptr<const File> reinitialized(const File& file, const Names& weights, uint64_t seed);

/// The model whose last Gemm, MatMul or Conv under `output` is new, and has `classes` results.
std::shared_ptr<const File> withHead(const File& file, const std::string& output, int64_t classes,
                                     uint64_t seed);

}  // namespace regrad::onnx
