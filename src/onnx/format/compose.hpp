#pragma once

#include "onnx/format/message.hpp"
#include "onnx/format/proto.hpp"

// The way back from what a model means to its messages, for the parts that we make ourselves.

namespace regrad::onnx {

AttributeProto attributeOf(std::string name, int64_t value);
AttributeProto attributeOf(std::string name, Ints values);
AttributeProto attributeOf(std::string name, std::string text);
AttributeProto attributeOf(std::string name, Names texts);
AttributeProto attributeOf(std::string name, const Tensor& tensor);
AttributeProto attributeOf(std::string name, GraphProto graph);

/// It holds on to the tensor, and does not copy it.
Message tensorMessage(const std::string& name, const Tensor& tensor);
Message infoMessage(const TensorInfo& info, std::optional<DType> keys = {});
Message nodeMessage(const NodeProto& node);
Message graphMessage(const GraphProto& graph);

/// `model` with this graph and these imports, in a version of the format that has them.
Message withGraph(Message model, Message graph, const Opsets& opsets);

}  // namespace regrad::onnx
