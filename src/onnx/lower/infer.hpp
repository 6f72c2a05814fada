#pragma once

#include "ir/graph.hpp"
#include "onnx/format/file.hpp"

// Of what a file declares, a run is held to the types, and to the ranks and sizes of the inputs.
// All else is a hint: the shapes of other tensors, and the names of axes.

namespace regrad::onnx {

/// The types and shapes of tensors of the main graph, as lowering finds them. Where that needs a
/// feed, the rank is unknown, and the type is the declared one, or else that of a floating tensor
/// that it is made from.
std::vector<TensorInfo> computedTensors(const File& file, const Names& names);

/// The same, but what lowering leaves open of an output is as the file declares it.
std::vector<TensorInfo> inferTensors(const File& file, const Names& names);

/// Where only types matter: an output is as the file declares it, which spares the lowering.
std::vector<TensorInfo> declaredTensors(const File& file, const Names& names);

/// An input of `graph`, with a symbol of its own for each dynamic axis, whatever its name. Absent
/// unless it is a tensor of known rank.
Value inputOf(Graph& graph, const TensorInfo& info);
TensorInfo infoOf(const std::string& name, const Type& type);

/// The elements of an input of unknown rank, in a row. All that it is good for is to be reshaped.
Value flatInputOf(Graph& graph, const TensorInfo& info);
bool isFlatInput(Value value);

/// `computed`, whose dynamic axes take the names that `declared` has for them.
TensorInfo withAxisNames(TensorInfo computed, const TensorInfo& declared);

}  // namespace regrad::onnx
