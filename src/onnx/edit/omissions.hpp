#pragma once

#include <memory>

#include "onnx/format/file.hpp"

// PyTorch's dynamo exporter leaves out what has no effect on the results of a fresh model, but its
// record still names those parameters. Each of these gives null where it finds none.

namespace regrad::onnx {

/// The model with the biases of its Conv and Gemm nodes that were all zeros.
std::shared_ptr<const File> withOmittedBiases(const File& file);

/// The model with a node for each of several layers that had one input and equal parameters, as the
/// two norms of a parallel transformer block have.
std::shared_ptr<const File> withOmittedLayers(const File& file);

}  // namespace regrad::onnx
