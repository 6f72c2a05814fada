#include "onnx/edit/dropout_modes.hpp"

#include <set>

#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"

namespace regrad::onnx {
namespace {

using NameSet = std::set<std::string>;

constexpr size_t kRatio = 1, kMode = 2;  // among the inputs

bool holdsAny(const NameSet& set, const Names& names) {
  return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
}

/// Finds the Dropouts that some inputs control.
class Controlled {
 public:
  /// `flags` are those of the inputs that may choose a branch for this purpose.
  Controlled(const std::vector<NodeProto>& nodes, NameSet inputs, NameSet flags)
      : fed_(std::move(inputs)), flags_(std::move(flags)) {
    visit(nodes, false);
  }

  NameSet found;  ///< by their first outputs

 private:
  void visit(const std::vector<NodeProto>& nodes, bool isUnderFlag) {
    for (const NodeProto& node : nodes) {
      if (node.is("Dropout") && !node.inputs.empty() && !node.outputs.empty() &&
          (isUnderFlag || holdsAny(fed_, {node.inputs.begin() + kRatio, node.inputs.end()}))) {
        found.insert(node.outputs[0]);
      }
      const bool isFed = holdsAny(fed_, node.inputs) || holdsAny(fed_, node.captures);
      const auto isOtherData = [&](const std::string& name) {
        return fed_.contains(name) && !flags_.contains(name);
      };
      const bool isFlag =
          holdsAny(flags_, node.inputs) && std::ranges::none_of(node.inputs, isOtherData);
      for (const AttributeProto& attribute : node.attributes) {
        for (const GraphProto& body : attribute.graphs)
          visit(body.nodes, isUnderFlag || (isFlag && node.is("If")));
      }
      for (const std::string& name : node.outputs) {
        if (isFed && !name.empty()) fed_.insert(name);
        if (isFlag && node.captures.empty() && !name.empty()) flags_.insert(name);
      }
    }
  }

  NameSet fed_, flags_;
};

NameSet controlledIn(const File& file) {
  NameSet inputs, flags;
  for (const ValueInfo& input : file.graph().inputs) {
    inputs.insert(input.name);
    if (input.hasType && input.dtype == DType::boolean) flags.insert(input.name);
  }
  return Controlled(file.graph().nodes, inputs, flags).found;
}

bool isDropout(const Message& node) {
  const std::string domain = node.text(NodeField::domain);
  return node.text(NodeField::op) == "Dropout" && (domain.empty() || domain == "ai.onnx") &&
         node.has(NodeField::input) && node.has(NodeField::output);
}

void setInputs(Message& node, const Names& names) {
  node.remove(NodeField::input);
  for (const std::string& name : names) node.add(NodeField::input, name);
}

/// Whether that changed the node.
bool putToRest(Message& message, const Opsets& opsets) {
  NodeProto node = readNode(message, opsets);
  if (node.opset < 7 && node.integer("is_test", 0) == 0) {
    setAttribute(message, attributeOf("is_test", int64_t{1}));
    return true;
  }
  if (node.inputs.size() <= kMode) return false;
  node.inputs.resize(node.inputs[kRatio].empty() ? kRatio : kMode);
  setInputs(message, node.inputs);
  return true;
}

}  // namespace

std::optional<Message> withDropoutAtRest(const File& file, Message model) {
  NameSet controlled = controlledIn(file);
  NameSet inFunctions = controlled;
  bool changed = false;
  const auto restAll = [&](Message& body, int field, const NameSet& kept) {
    return body.editChildren(field, [&](Message node) -> std::optional<Message> {
      if (!isDropout(node)) return std::nullopt;
      const std::string output = node.texts(NodeField::output)[0];
      inFunctions.erase(output);
      if (kept.contains(output) || !putToRest(node, file.opsets())) return std::nullopt;
      changed = true;
      return node;
    });
  };
  model = editAll(std::move(model), Kind::graph,
                  [&](Message& graph) { return restAll(graph, GraphField::node, controlled); });
  // One node of a function stands for all its calls.
  const bool feedsFunctions = !inFunctions.empty();
  model = editAll(std::move(model), Kind::function, [&](Message& message) {
    const FunctionProto function = readFunction(message, file.opsets());
    const NameSet inputs(function.inputs.begin(), function.inputs.end());
    return restAll(message, FunctionField::node,
                   feedsFunctions ? Controlled(function.nodes, inputs, {}).found : NameSet());
  });
  return changed ? std::optional(std::move(model)) : std::nullopt;
}

std::shared_ptr<const File> withoutDropout(const File& file) {
  NameSet taken;
  editAll(file.message(), Kind::node, [&](Message& node) {
    for (const int field : {NodeField::input, NodeField::output})
      std::ranges::copy(node.texts(field), std::inserter(taken, taken.end()));
    return false;
  });
  for (const std::string& name : file.tensorNames()) taken.insert(name);

  const auto clearAll = [&](Message& body, int field) {
    std::vector<Message> nodes = body.children(field);
    body.remove(field);
    for (Message& message : nodes) {
      const NodeProto node = isDropout(message) ? readNode(message, file.opsets()) : NodeProto();
      if (node.opset >= 12) {
        std::string zero = node.outputs[0] + "/ratio";
        while (!taken.insert(zero).second) zero += "_";
        body.add(
            field,
            nodeMessage({.op = "Constant",
                         .outputs = {zero},
                         .attributes = {attributeOf("value", Tensor::zeros(DType::float32, {}))}}));
        setInputs(message, {node.inputs[0], zero});
      } else if (isDropout(message)) {
        setAttribute(message, {"ratio", AttributeType::real, {0}});
      }
      body.add(field, std::move(message));
    }
    return true;
  };
  Message model = editAll(file.message(), Kind::graph,
                          [&](Message& graph) { return clearAll(graph, GraphField::node); });
  return std::make_shared<const File>(
      editAll(std::move(model), Kind::function,
              [&](Message& function) { return clearAll(function, FunctionField::node); }));
}

}  // namespace regrad::onnx
