#include "onnx/format/graph_editor.hpp"

#include "base/error.hpp"
#include "onnx/format/fields.hpp"

namespace regrad::onnx {
namespace {

void setContents(Message& tensor, const Tensor& values) {
  if (tensor.integers(TensorField::dims) != values.shape()) {
    tensor.remove(TensorField::dims);
    for (const int64_t size : values.shape()) tensor.add(TensorField::dims, size);
  }
  setData(tensor, values);
}

Message declaration(const std::string& name, const Tensor& value) {
  return infoMessage({name, value.dtype(), {value.shape().begin(), value.shape().end()}});
}

}  // namespace

void addInitializer(Message& graph, const Message& model, const std::string& name,
                    const Tensor& value) {
  graph.add(GraphField::initializer, tensorMessage(name, value));
  // Before version 4 of the format, every initializer is an input too.
  if (model.integer(ModelField::irVersion) < 4)
    graph.add(GraphField::input, declaration(name, value));
}

void setAttribute(Message& node, const AttributeProto& attribute) {
  filterChildren(node, NodeField::attribute, [&](const Message& other) {
    return other.text(AttributeField::name) != attribute.name;
  });
  node.add(NodeField::attribute,
           nodeMessage({.attributes = {attribute}}).child(NodeField::attribute));
}

void filterChildren(Message& message, int field, FunctionRef<bool(const Message&)> keep) {
  std::vector<Message> children = message.children(field);
  if (std::erase_if(children, [&](const Message& child) { return !keep(child); }) == 0) return;
  message.remove(field);
  for (Message& child : children) message.add(field, std::move(child));
}

GraphEditor::GraphEditor(const File& file)
    : file_(file), graph_(file.message().child(ModelField::graph)) {}

void GraphEditor::setTensors(const Tensors& values) {
  if (values.empty()) return;
  std::set<std::string> left;
  for (const auto& [name, value] : values) left.insert(name);
  graph_.editChildren(GraphField::initializer, [&](Message tensor) -> std::optional<Message> {
    const std::string name = tensor.text(TensorField::name);
    if (left.erase(name) == 0) return std::nullopt;
    setContents(tensor, values.at(name));
    return tensor;
  });
  for (const int field : {int{GraphField::input}, kValueInfoField}) {
    graph_.editChildren(field, [&](Message&& info) -> std::optional<Message> {
      const auto value = values.find(info.text(ValueInfoField::name));
      const TensorProto* old =
          value != values.end() ? file_.findInitializer(value->first) : nullptr;
      if (old == nullptr || old->shape() == value->second.shape()) return std::nullopt;
      return declaration(value->first, value->second);
    });
  }
  if (!left.empty()) removeAll(left);
  for (const std::string& name : left)
    addInitializer(graph_, file_.message(), name, values.at(name));
}

void GraphEditor::annotate(const std::set<std::string>& names, std::string_view note) {
  graph_.editChildren(GraphField::initializer, [&](Message tensor) -> std::optional<Message> {
    if (!names.contains(tensor.text(TensorField::name))) return std::nullopt;
    return tensor.set(TensorField::docString, note);
  });
}

void GraphEditor::remove(const std::string& name) { removeAll({name}); }

void GraphEditor::removeAll(const std::set<std::string>& names) {
  const auto drop = [&](int field, int nameField) {
    filterChildren(graph_, field,
                   [&](const Message& m) { return !names.contains(m.text(nameField)); });
  };
  drop(GraphField::node, NodeField::output);
  drop(GraphField::initializer, TensorField::name);
  drop(GraphField::input, ValueInfoField::name);
  drop(kValueInfoField, ValueInfoField::name);
}

void GraphEditor::setInput(const NodeProto& node, size_t i, const std::string& name) {
  setInputs({{&node, i, name}});
}

void GraphEditor::setInputs(const std::vector<Input>& inputs) {
  std::map<Names, std::vector<const Input*>> left;  // by the node's outputs
  for (const Input& input : inputs) left[input.node->outputs].push_back(&input);
  graph_.editChildren(GraphField::node, [&](Message m) -> std::optional<Message> {
    const auto found = left.find(m.texts(NodeField::output));
    if (found == left.end() || m.text(NodeField::op) != found->second[0]->node->op) return {};
    Names names = m.texts(NodeField::input);
    for (const Input* input : found->second) names.at(input->index) = input->name;
    left.erase(found);
    m.remove(NodeField::input);
    for (const std::string& name : names) m.add(NodeField::input, name);
    return m;
  });
  if (left.empty()) return;
  fail("{} is inside a function; inline the model's functions first",
       left.begin()->second[0]->node->describe());
}

void GraphEditor::prependNode(Message node) {
  std::vector<Message> nodes = graph_.children(GraphField::node);
  graph_.set(GraphField::node, std::move(node));
  for (Message& other : nodes) graph_.add(GraphField::node, std::move(other));
}

std::string GraphEditor::freshName(const std::string& wanted) {
  if (taken_.empty()) {
    for (std::string& name : file_.tensorNames()) taken_.insert(std::move(name));
  }
  std::string name = wanted;
  for (int i = 1; !taken_.insert(name).second; ++i) name = fmt::format("{}.{}", wanted, i);
  return name;
}

Message GraphEditor::model() const {
  return Message(file_.message()).set(ModelField::graph, graph_);
}

}  // namespace regrad::onnx
