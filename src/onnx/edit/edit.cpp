#include "onnx/edit/edit.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "onnx/edit/dropout_modes.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/format/parts.hpp"

namespace regrad::onnx {
namespace {

constexpr int kMetadataField = 14;  // of ModelProto

/// Switches the BatchNormalizations of graphs and functions to inference.
class InferenceSwitch {
 public:
  explicit InferenceSwitch(const File& file) : opsets_(file.opsets()) {
    editAll(file.message(), Kind::node, [&](Message& node) {
      for (std::string& name : node.texts(NodeField::input)) read_.insert(std::move(name));
      return false;
    });
    editAll(file.message(), Kind::graph, [&](Message& graph) {
      for (const Message& output : graph.children(GraphField::output)) {
        read_.insert(output.text(ValueInfoField::name));
      }
      return false;
    });
    for (const Message& function : file.message().children(ModelField::functions)) {
      for (std::string& name : function.texts(FunctionField::output)) read_.insert(std::move(name));
    }
  }

  bool apply(Message& body, int nodeField) const {
    std::vector<Message> nodes;
    for (Message& node : body.children(nodeField)) {
      if (node.text(NodeField::op) == "BatchNormalization") switchNode(node, nodes);
      nodes.push_back(std::move(node));
    }
    body.remove(nodeField);
    for (Message& node : nodes) body.add(nodeField, std::move(node));
    return true;
  }

 private:
  void switchNode(Message& message, std::vector<Message>& before) const {
    constexpr size_t kMeanInput = 3;
    const NodeProto node = readNode(message, opsets_);
    if (!node.domain.empty() || node.outputs.empty()) return;
    if (node.opset < 7) setAttribute(message, attributeOf("is_test", int64_t{1}));
    if (node.attribute("training_mode"))
      setAttribute(message, attributeOf("training_mode", int64_t{0}));
    // The other outputs are means and variances in turn. They imply training, so they go.
    message.set(NodeField::output, std::string_view(node.outputs[0]));
    for (size_t i = 1; i < node.outputs.size() && node.inputs.size() > kMeanInput + 1; ++i) {
      if (node.outputs[i].empty() || !read_.contains(node.outputs[i])) continue;
      before.push_back(Message()
                           .add(NodeField::input, node.inputs[kMeanInput + (i - 1) % 2])
                           .add(NodeField::output, node.outputs[i])
                           .add(NodeField::op, "Identity"));
    }
  }

  const Opsets& opsets_;
  std::set<std::string> read_;
};

void requireSameType(const File& file, const std::string& name, const Tensor& weight) {
  const TensorProto* old = file.findInitializer(name);
  require(old != nullptr && old->dtype(), "the model has no initializer '{}'", name);
  if (old->dtype() != weight.dtype() || old->shape() != weight.shape()) {
    fail("initializer '{}' is {} {}, not {} {}", name, dtype_name(*old->dtype()),
         toString(old->shape()), dtype_name(weight.dtype()), toString(weight.shape()));
  }
}

}  // namespace

std::map<std::string, std::string> metadataOf(const File& file) {
  std::map<std::string, std::string> entries;
  for (const Message& entry : file.message().children(kMetadataField)) {
    entries[entry.text(EntryField::key)] = entry.text(EntryField::value);
  }
  return entries;
}

std::shared_ptr<const File> withMetadata(const File& file,
                                         const std::map<std::string, std::string>& entries) {
  Message model = file.message();
  filterChildren(model, kMetadataField, [&](const Message& entry) {
    return !entries.contains(entry.text(EntryField::key));
  });
  for (const auto& [key, value] : entries) {
    if (value.empty()) continue;
    model.add(kMetadataField, Message().add(EntryField::key, key).add(EntryField::value, value));
  }
  return std::make_shared<const File>(std::move(model));
}

std::shared_ptr<const File> forInference(const File& file, const Tensors& weights) {
  for (const auto& [name, weight] : weights) requireSameType(file, name, weight);
  GraphEditor editor(file);
  editor.setTensors(weights);
  Message model = editor.model();
  if (std::optional<Message> atRest = withDropoutAtRest(file, model)) model = std::move(*atRest);

  const InferenceSwitch inference(file);
  model = editAll(std::move(model), Kind::graph,
                  [&](Message& body) { return inference.apply(body, GraphField::node); });
  model = editAll(std::move(model), Kind::function,
                  [&](Message& body) { return inference.apply(body, FunctionField::node); });
  std::vector<Part> parts = partsOf(model);
  for (Part& part : parts) part.isAtRest = true;
  model = withParts(std::move(model), parts);
  return std::make_shared<const File>(std::move(model));
}

}  // namespace regrad::onnx
