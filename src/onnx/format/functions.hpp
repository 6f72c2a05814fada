#pragma once

#include "onnx/format/proto.hpp"

namespace regrad::onnx {

/// Replaces each call of a model-local function by its body, whose own tensors and nodes get the
/// call's name as a prefix. Throws on recursion, and on an expansion that would fill the memory.
void inlineFunctions(GraphProto& graph, const std::vector<FunctionProto>& functions);

}  // namespace regrad::onnx
