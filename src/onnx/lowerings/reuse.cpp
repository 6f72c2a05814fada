#include "onnx/lowerings/reuse.hpp"

namespace regrad::onnx {

Value lowerAs(const OnnxNode& node, const std::string& op, const Values& inputs,
              std::initializer_list<std::string_view> kept, int64_t opset) {
  NodeProto proto{.op = op, .opset = opset, .inputs = node.proto().inputs, .outputs = {"y"}};
  proto.inputs.resize(inputs.size());
  for (const std::string_view name : kept) {
    if (node.has(name)) proto.attributes.push_back(*node.proto().attribute(name));
  }
  const Registration* standard = findOp(proto);
  require(standard != nullptr, "opset {} has no {}", opset, op);
  return standard->lower(OnnxNode(proto, standard->signature, inputs, node.context()))[0];
}

}  // namespace regrad::onnx
