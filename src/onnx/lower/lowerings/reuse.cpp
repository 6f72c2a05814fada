#include "onnx/lower/lowerings/reuse.hpp"

namespace regrad::onnx {

AttributeList kept(const OnnxNode& node, std::initializer_list<std::string_view> names,
                   AttributeList more) {
  for (const std::string_view name : names) {
    if (node.has(name)) more.push_back(*node.proto().attribute(name));
  }
  return more;
}

Values lowerStandard(const OnnxNode& node, const std::string& op, const Values& inputs,
                     AttributeList attributes, size_t outputs, int64_t opset) {
  NodeProto proto{.op = op,
                  .opset = opset,
                  .inputs = node.proto().inputs,
                  .outputs = Names(outputs, "y"),
                  .attributes = std::move(attributes)};
  proto.inputs.resize(inputs.size());
  const Registration* standard = findOp(proto);
  require(standard != nullptr, "opset {} has no {}", opset, op);
  return standard->lower(OnnxNode(proto, standard->signature, inputs, node.context()));
}

}  // namespace regrad::onnx
