#pragma once

#include "onnx/format/proto.hpp"

namespace regrad::onnx {

/// Whether the graph or a subgraph has a sparse initializer, or a Constant with a sparse_value.
bool hasSparseTensors(const GraphProto& graph);

/// The model with a dense tensor in place of each of those.
Message densified(Message model);

}  // namespace regrad::onnx
