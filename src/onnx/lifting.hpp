#pragma once

#include <map>
#include <string>

#include "onnx/proto.hpp"

// Exporters leave some weights as the results of nodes. The graph that a File means has them as
// initializers, so that all else need know of one kind of weight.

namespace regrad::onnx {

/// The op of the node that each new initializer replaces.
using Lifted = std::map<std::string, std::string, std::less<>>;

/// Makes initializers of the floating Constants, if a layer takes its weight from one; and of each
/// Identity by which the exporter merged weights that had equal values.
Lifted liftWeights(GraphProto& graph, const Message& model);

/// Whether input `i` is where a layer such as Conv, Gemm, MatMul or LSTM has its weight.
bool isWeightOperand(const NodeProto& node, size_t i);

}  // namespace regrad::onnx
