#pragma once

#include "onnx/format/proto.hpp"

namespace regrad::onnx {

/// Puts each node after those whose results it reads, in the graph and its subgraphs, and fills in
/// the nodes' captures. Nodes that are in order keep it. Throws on a cycle, and on a name that is
/// defined twice or never.
void orderNodes(GraphProto& graph);

}  // namespace regrad::onnx
