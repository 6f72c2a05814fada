#pragma once

#include "ir/graph.hpp"
#include "onnx/file.hpp"

namespace regrad::onnx {

/// The types and shapes of tensors of the main graph: as the file declares them, or else as
/// lowering finds them. Where that needs a feed, the rank is unknown, and the type is that of a
/// floating tensor that it is made from.
std::vector<TensorInfo> inferTensors(const File& file, const Names& names);

/// An input of `graph`, with a symbol for each dynamic axis. Absent unless it is a tensor of known
/// rank.
Value inputOf(Graph& graph, const TensorInfo& info);
TensorInfo infoOf(const std::string& name, const Type& type);

}  // namespace regrad::onnx
