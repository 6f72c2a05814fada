#include "onnx/lifting.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/dtype.hpp"
#include "onnx/fields.hpp"
#include "onnx/tables.hpp"

namespace regrad::onnx {
namespace {

constexpr int kProducerField = 2;  // of ModelProto

using Sources = std::unordered_map<std::string_view, const TensorProto*>;

bool mayBeWeight(const TensorProto& tensor) {
  return isFloat(tensor.dtype().value_or(DType::string)) && !tensor.shape().empty();
}

Sources constantWeights(const GraphProto& graph) {
  Sources constants;
  bool feeds_a_layer = false;
  for (const NodeProto& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      feeds_a_layer |= isWeightOperand(node, i) && constants.contains(node.inputs[i]);
    }
    if (!node.is("Constant") || node.attributes.size() != 1 || node.outputs.size() != 1) continue;
    const TensorProto* value = node.attributes[0].tensor.get();
    if (value != nullptr && mayBeWeight(*value)) constants[node.outputs[0]] = value;
  }
  return feeds_a_layer ? constants : Sources();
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
    const bool is_alias =
        node.is("Identity") && node.inputs.size() == 1 && node.outputs.size() == 1;
    for (const std::string& input : node.inputs) {
      const auto source = initializers.find(input);
      if (source == initializers.end()) continue;
      if (is_alias) aliases[node.outputs[0]] = source->second;
      names_read[source->second].insert(is_alias ? node.outputs[0] : input);
    }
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

Lifted liftWeights(GraphProto& graph, const Message& model) {
  Sources sources = constantWeights(graph);
  sources.merge(mergedWeights(graph, model.text(kProducerField) == "pytorch"));
  if (sources.empty()) return {};

  // A node that came out of a function is not here, and a new value could not be saved in it.
  Lifted lifted;
  std::vector<TensorProto> weights;
  for (const Message& node : model.child(ModelField::graph).children(GraphField::node)) {
    const std::string name = node.text(NodeField::output), op = node.text(NodeField::op);
    if (!sources.contains(name) || (op != "Constant" && op != "Identity")) continue;
    weights.emplace_back(*sources[name]).name() = name;
    lifted[name] = op;
  }
  std::erase_if(graph.nodes, [&](const NodeProto& node) {
    return node.outputs.size() == 1 && lifted.contains(node.outputs[0]);
  });
  graph.initializers.insert(graph.initializers.end(), weights.begin(), weights.end());
  return lifted;
}

}  // namespace regrad::onnx
