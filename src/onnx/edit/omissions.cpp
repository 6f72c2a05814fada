#include "onnx/edit/omissions.hpp"

#include <algorithm>
#include <cstring>

#include "base/dtype.hpp"
#include "onnx/edit/export_record.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"

namespace regrad::onnx {
namespace {

/// The type and shape of an initializer, or those that the file declares for a computed tensor.
std::optional<TensorInfo> declaredInfo(const File& file, const std::string& name) {
  if (const TensorProto* tensor = file.findInitializer(name); tensor && tensor->dtype())
    return TensorInfo{name, *tensor->dtype(), {tensor->shape().begin(), tensor->shape().end()}};
  for (const Message& info : file.message().child(ModelField::graph).children(kValueInfoField)) {
    if (info.text(ValueInfoField::name) != name) continue;
    const GraphProto graph = readGraph(Message().add(GraphField::input, info), file.opsets());
    if (graph.inputs[0].hasType) return TensorInfo(graph.inputs[0]);
  }
  return {};
}

std::optional<Tensor> zeroBiasFor(const File& file, const NodeProto& layer) {
  const std::optional<TensorInfo> weight = declaredInfo(file, layer.inputs[1]);
  if (!weight || weight->shape.size() < 2 || !isFloat(weight->dtype)) return {};
  const bool hasOutputsFirst = layer.is("Conv") || layer.integer("transB", 0) != 0;
  const int64_t* size = std::get_if<int64_t>(&weight->shape[hasOutputsFirst ? 0 : 1]);
  const int64_t groups = layer.is("ConvTranspose") ? layer.integer("group", 1) : 1;
  constexpr int64_t kMostChannels = 1 << 24;  // since a declared shape may be anything
  if (size == nullptr || *size < 1 || groups < 1 || *size > kMostChannels / groups) return {};
  return Tensor::zeros(weight->dtype, {*size * groups});
}

/// Shows `edit` each node of the main graph that is no part of a function, and keeps what it gives.
void rewriteNodes(const File& file, GraphEditor& editor,
                  FunctionRef<std::vector<Message>(Message, const NodeProto*)> edit) {
  std::vector<Message> nodes = editor.graph().children(GraphField::node);
  editor.graph().remove(GraphField::node);
  for (Message& message : nodes) {
    const NodeProto* node = nodeStoredAs(file, message);
    for (Message& edited : node ? edit(std::move(message), node) : std::vector{message})
      editor.graph().add(GraphField::node, std::move(edited));
  }
}

Message withInputsOf(Message node, const Names& inputs) {
  node.remove(NodeField::input);
  for (const std::string& input : inputs) node.add(NodeField::input, input);
  return node;
}

std::shared_ptr<const File> withNewWeights(GraphEditor& editor, const Tensors& weights,
                                           const std::set<std::string>& buffers = {}) {
  std::set<std::string> names;
  for (const auto& [name, weight] : weights) names.insert(name);
  editor.setTensors(weights);
  editor.annotate(names, kDeclaredWeight);
  editor.annotate(buffers, kDeclaredConstant);
  return std::make_shared<const File>(editor.model());
}

}  // namespace

std::shared_ptr<const File> withOmittedBiases(const File& file) {
  const auto lacksBias = [](const NodeProto& node) {
    return (node.is("Conv") || node.is("ConvTranspose") || node.is("Gemm")) &&
           (node.inputs.size() == 2 || (node.inputs.size() == 3 && node.inputs[2].empty()));
  };
  if (std::ranges::none_of(file.graph().nodes, lacksBias)) return nullptr;
  const ExportRecord record(file);
  if (!record.exists()) return nullptr;
  const Uses uses(file);
  GraphEditor editor(file);
  Tensors biases;
  std::map<std::pair<std::string, int64_t>, std::string> names;  // a layer may be called twice
  rewriteNodes(file, editor, [&](Message message, const NodeProto* node) {
    const std::string parameter = lacksBias(*node) ? record.omittedBias(*node, uses) : "";
    const std::optional<Tensor> zeros = parameter.empty() ? std::nullopt : zeroBiasFor(file, *node);
    if (!zeros) return std::vector{message};
    std::string& name = names[{parameter, zeros->size()}];
    // It is in the file where another node adds it too.
    const TensorProto* kept = file.findInitializer(parameter);
    const bool isKept = kept != nullptr && kept->shape() == zeros->shape() &&
                        kept->dtype() == zeros->dtype() &&
                        std::memcmp(kept->decode().data(), zeros->data(), zeros->nbytes()) == 0;
    if (name.empty()) name = isKept ? parameter : editor.freshName(parameter);
    biases[name] = *zeros;
    return std::vector{withInputsOf(std::move(message), {node->inputs[0], node->inputs[1], name})};
  });
  return biases.empty() ? nullptr : withNewWeights(editor, biases);
}

std::shared_ptr<const File> withOmittedLayers(const File& file) {
  const ExportRecord record(file);
  if (!record.exists()) return nullptr;
  const Uses uses(file);
  GraphEditor editor(file);
  Tensors weights;
  std::set<std::string> taken, buffers;
  std::map<const NodeProto*, Names> redirected;
  rewriteNodes(file, editor, [&](Message message, const NodeProto* node) {
    if (const auto inputs = redirected.find(node); inputs != redirected.end())
      message = withInputsOf(std::move(message), inputs->second);
    std::vector<Message> nodes = {message};
    if (node->outputs.size() != 1) return nodes;
    std::map<std::string, std::vector<Use>> readers;
    for (const Use& use : uses.of(node->outputs[0])) {
      if (const std::string meant = record.omittedResult(use); !meant.empty())
        readers[meant].push_back(use);
    }
    for (const auto& [meant, group] : readers) {
      const std::map<size_t, std::string> twin = record.omittedTwin(*node, taken);
      if (twin.empty()) break;
      Names inputs = message.texts(NodeField::input);
      for (const auto& [i, parameter] : twin) {
        taken.insert(parameter);
        inputs[i] = editor.freshName(parameter);
        weights[inputs[i]] = file.initializer(node->inputs[i]);
        if (record.of(parameter).kind != ExportRecord::Source::parameter) buffers.insert(inputs[i]);
      }
      const std::string result = editor.freshName(meant);
      nodes.push_back(nodeMessage({.name = "node_" + result,
                                   .domain = node->domain,
                                   .op = node->op,
                                   .inputs = inputs,
                                   .outputs = {result},
                                   .attributes = node->attributes}));
      for (const Use& use : group)
        redirected.try_emplace(use.node, use.node->inputs).first->second[use.input] = result;
    }
    return nodes;
  });
  return weights.empty() ? nullptr : withNewWeights(editor, weights, buffers);
}

}  // namespace regrad::onnx
