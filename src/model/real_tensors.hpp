#pragma once

#include <optional>

#include "base/dtype.hpp"
#include "onnx/format/file.hpp"

// Finds the floating tensors of a file, and gives one of them another type.

namespace regrad {

bool isAmong(const onnx::NodeProto& node, std::initializer_list<std::string_view> ops);

/// Exporters write huge numbers for infinity, as in masks, and tiny ones that keep a divisor from
/// 0. In a constant, these stay finite and nonzero.
/// Throws for any other number that is out of range.
Tensor roundedTo(DType dtype, const Tensor& tensor, const std::string& name, bool isWeight);

/// A TypeProto of a tensor, a sequence or an optional, with `to` in place of any float.
onnx::Message retyped(onnx::Message type, DType to, bool isContained = false);

/// Which tensors of a graph, and of the graphs around it, hold floats of 16 bits or more. A
/// sequence or an optional counts as what it holds, and a map as none.
class RealTensors {
 public:
  /// Of the main graph. Throws for a model that has unsupported ops.
  explicit RealTensors(const onnx::File& file);
  /// Of `body`, a subgraph of `node`.
  RealTensors within(const onnx::NodeProto& node, const onnx::GraphProto& body) const;

  std::optional<DType> typeOf(const std::string& name) const;

 private:
  void add(const std::string& name, std::optional<DType> dtype);
  void addGraph(const onnx::GraphProto& graph);
  std::optional<DType> resultOf(const onnx::NodeProto& node, size_t i) const;

  std::map<std::string, std::optional<DType>> types_;
};

/// The attributes with which an op names the type of its first result.
constexpr std::string_view kResultTypes[] = {"to", "dtype", "output_dtype", "output_datatype"};

}  // namespace regrad
