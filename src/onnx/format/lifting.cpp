#include "onnx/format/lifting.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/dtype.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/fixed_tables.hpp"
#include "onnx/format/graph_editor.hpp"

namespace regrad::onnx {
namespace {

constexpr int kProducerField = 2;  // of ModelProto

using Sources = std::unordered_map<std::string_view, const TensorProto*>;

bool mayBeWeight(const TensorProto& tensor) {
  return isFloat(tensor.dtype().value_or(DType::string)) && !tensor.shape().empty();
}

Sources constantWeights(const GraphProto& graph) {
  Sources constants;
  std::set<std::string_view> operands;
  for (const NodeProto& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (isWeightOperand(node, i)) operands.insert(node.inputs[i]);
    }
    if (!node.is("Constant") || node.attributes.size() != 1 || node.outputs.size() != 1) continue;
    const TensorProto* value = node.attributes[0].tensor.get();
    if (value != nullptr && mayBeWeight(*value)) constants[node.outputs[0]] = value;
  }
  // A lone number is a literal, unless it is a layer's weight or bias.
  std::erase_if(constants, [&](const auto& entry) {
    return product(entry.second->shape()) == 1 && !operands.contains(entry.first) &&
           !entry.first.ends_with("bias");
  });
  int64_t lead = 0;
  for (const auto& [name, value] : constants)
    lead += operands.contains(name) ? product(value->shape()) : 0;
  for (const TensorProto& tensor : graph.initializers) {
    if (mayBeWeight(tensor)) lead -= product(tensor.shape());
  }
  return lead > 0 ? constants : Sources();
}

/// PyTorch writes a shared parameter once, with no Identity, so each of its Identities is a
/// parameter of its own. Of other exporters, that is sure only for a fresh bias or scale.
Sources mergedWeights(const GraphProto& graph, bool is_from_pytorch) {
  Sources initializers, aliases;
  for (const TensorProto& tensor : graph.initializers) {
    if (mayBeWeight(tensor)) initializers[tensor.name()] = &tensor;
  }
  for (const ValueInfo& input : graph.inputs) initializers.erase(input.name);

  std::unordered_map<const TensorProto*, std::set<std::string_view>> names_read;
  for (const NodeProto& node : graph.nodes) {
    if (node.isGradient()) continue;  // asking for a derivative must not change the weights
    const bool is_alias =
        node.is("Identity") && node.inputs.size() == 1 && node.outputs.size() == 1;
    for (const std::string& input : node.inputs) {
      const auto source = initializers.find(input);
      if (source == initializers.end()) continue;
      if (is_alias) aliases[node.outputs[0]] = source->second;
      names_read[source->second].insert(is_alias ? node.outputs[0] : input);
    }
  }
  for (const ValueInfo& output : graph.outputs) {  // a weight that is handed out is still itself
    if (const auto alias = aliases.extract(output.name))
      names_read[alias.mapped()].erase(output.name);
  }
  std::erase_if(aliases, [&](const auto& alias) {
    const TensorProto& source = *alias.second;
    return names_read[&source].size() < 2 || !(is_from_pytorch || isUniform(source.decode()));
  });
  return aliases;
}

}  // namespace

bool isWeightOperand(const NodeProto& node, size_t i) {
  if (node.is("LSTM") || node.is("GRU") || node.is("RNN")) return i == 1 || i == 2;
  return i == 1 &&
         (node.is("Conv") || node.is("ConvTranspose") || node.is("Gemm") || node.is("MatMul"));
}

std::optional<Message> withLiftedWeights(const Message& model, const GraphProto& graph) {
  // Each part has been through this alone, and the whole would tip the evidence.
  if (model.has(ModelField::parts)) return std::nullopt;
  Sources sources = constantWeights(graph);
  sources.merge(mergedWeights(graph, model.text(kProducerField) == "pytorch"));
  if (sources.empty()) return std::nullopt;

  // A node that came out of a function is not here, and stays as it is.
  Names names;
  Message lifted = model.child(ModelField::graph);
  filterChildren(lifted, GraphField::node, [&](const Message& node) {
    const std::string name = node.text(NodeField::output), op = node.text(NodeField::op);
    if (!sources.contains(name) || (op != "Constant" && op != "Identity")) return true;
    names.push_back(name);
    return false;
  });
  for (const std::string& name : names)
    addInitializer(lifted, model, name, sources[name]->decode());
  return Message(model).set(ModelField::graph, std::move(lifted));
}

}  // namespace regrad::onnx
