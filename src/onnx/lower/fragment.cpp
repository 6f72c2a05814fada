#include "onnx/lower/fragment.hpp"

#include "onnx/format/compose.hpp"
#include "onnx/format/file.hpp"
#include "onnx/lower/lower.hpp"

namespace regrad::onnx {

Names namesRead(const NodeProto& node) {
  Names names = node.inputs;
  for (const AttributeProto& attribute : node.attributes) {
    for (const GraphProto& body : attribute.graphs) {
      for (const ValueInfo& output : body.outputs) names.push_back(output.name);
      for (const NodeProto& inner : body.nodes) {
        for (std::string& name : namesRead(inner)) names.push_back(std::move(name));
      }
    }
  }
  return names;
}

void rename(NodeProto& node, const std::map<std::string, std::string>& names) {
  const auto change = [&](std::string& name) {
    if (const auto found = names.find(name); found != names.end()) name = found->second;
  };
  std::ranges::for_each(node.inputs, change);
  std::ranges::for_each(node.outputs, change);
  for (AttributeProto& attribute : node.attributes) {
    if (node.isGradient()) std::ranges::for_each(attribute.strings, change);
    for (GraphProto& body : attribute.graphs) {
      // A name that the body shadows changes throughout it, and so stays apart.
      for (ValueInfo& input : body.inputs) change(input.name);
      for (TensorProto& tensor : body.initializers) change(tensor.name());
      for (ValueInfo& output : body.outputs) change(output.name);
      for (NodeProto& inner : body.nodes) rename(inner, names);
    }
  }
}

Values lowerAlone(const NodeProto& node, const Opsets& opsets,
                  const std::map<std::string, Value>& tensors, Graph& graph) {
  GraphProto alone{.nodes = {node}};
  LowerOptions options;
  for (const std::string& name : namesRead(node)) {
    const auto found = tensors.find(name);
    if (found == tensors.end() || !options.bindings.insert(*found).second) continue;
    alone.inputs.push_back({{.name = name, .has_rank = false}, true});
  }
  RuleCounts counts;
  const Lowered lowered =
      lower(File(withGraph({}, graphMessage(alone), opsets)), graph, options, counts);
  Values results;
  for (const std::string& name : node.outputs) {
    results.push_back(name.empty() ? Value() : lowered.tensors.at(name));
  }
  return results;
}

}  // namespace regrad::onnx
