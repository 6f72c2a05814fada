#pragma once

#include "ir/graph.hpp"
#include "onnx/format/proto.hpp"

// Single nodes, apart from any model.

namespace regrad::onnx {

/// The names that a node and its subgraphs read, whoever defines them.
Names namesRead(const NodeProto& node);

/// Renames the tensors of a node and of its subgraphs.
void rename(NodeProto& node, const std::map<std::string, std::string>& names);

/// The node's results under `opsets`, where `tensors` holds what it reads.
Values lowerAlone(const NodeProto& node, const Opsets& opsets,
                  const std::map<std::string, Value>& tensors, Graph& graph);

}  // namespace regrad::onnx
