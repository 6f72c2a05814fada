#pragma once

#include <optional>

#include "onnx/format/proto.hpp"

// Exporters leave some weights as the results of nodes. The graph that a File means has them as
// initializers, so that all else need know of one kind of weight.

namespace regrad::onnx {

/// The model with initializers in place of its floating Constants, if those hold most of its
/// layers' weights; and of each Identity by which the exporter merged weights that had equal
/// values. Nothing where there are none. `graph` is what the model means.
std::optional<Message> withLiftedWeights(const Message& model, const GraphProto& graph);

/// Whether input `i` is where a layer such as Conv, Gemm, MatMul or LSTM has its weight.
bool isWeightOperand(const NodeProto& node, size_t i);

}  // namespace regrad::onnx
