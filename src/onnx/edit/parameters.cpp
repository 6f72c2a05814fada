#include "onnx/edit/parameters.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "onnx/edit/linear_models.hpp"
#include "onnx/edit/merges.hpp"
#include "onnx/edit/omissions.hpp"
#include "onnx/edit/repeats.hpp"
#include "onnx/edit/ties.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/format/lifting.hpp"
#include "onnx/format/source_files.hpp"

namespace regrad::onnx {
namespace {

/// Moves what may be weights out of subgraphs, which can read them from the main graph as well.
class Hoister {
 public:
  explicit Hoister(const File& file) : file_(file), editor_(file) {
    survey(file.graph(), false);
    collectNames(file.graph(), taken_);
  }

  std::shared_ptr<const File> hoisted() {
    if (!hasSubgraphs_) return nullptr;
    visit(editor_.graph());
    if (values_.empty()) return nullptr;
    editor_.setTensors(values_);
    return std::make_shared<const File>(editor_.model());
  }

 private:
  static const TensorProto* valueOf(const NodeProto& node) {
    const bool isConstant =
        node.is("Constant") && node.attributes.size() == 1 && node.outputs.size() == 1;
    return isConstant ? node.attributes[0].tensor.get() : nullptr;
  }

  void survey(const GraphProto& graph, bool isInner) {
    hasSubgraphs_ |= isInner;
    for (const NodeProto& node : graph.nodes) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (isWeightOperand(node, i)) operands_.insert(node.inputs[i]);
      }
      for (const AttributeProto& attribute : node.attributes) {
        for (const GraphProto& body : attribute.graphs) survey(body, true);
      }
    }
    for (const ValueInfo& info : graph.inputs) ++roles_[info.name];
    for (const ValueInfo& info : graph.outputs) ++roles_[info.name];
    for (const TensorProto& tensor : graph.initializers) {
      ++roles_[tensor.name()];
      if (mayTrain(tensor, tensor.name())) lead_ -= product(tensor.shape());
    }
    for (const NodeProto& node : graph.nodes) {
      for (const std::string& name : node.outputs) ++roles_[name];
      const TensorProto* value = isInner ? valueOf(node) : nullptr;
      if (value != nullptr && operands_.contains(node.outputs[0])) lead_ += product(value->shape());
    }
  }

  bool mayTrain(const TensorProto& tensor, const std::string& name) const {
    return isFloat(tensor.dtype().value_or(DType::string)) && !tensor.shape().empty() &&
           (product(tensor.shape()) > 1 || operands_.contains(name) || name.ends_with("bias"));
  }

  bool visit(Message& graph) {
    return graph.editChildren(GraphField::node, [&](Message node) -> std::optional<Message> {
      const bool changed = node.editChildren(NodeField::attribute, [&](Message attribute) {
        const bool hasChanged = attribute.editChildren(
            AttributeField::graph, [&](Message body) { return emptied(std::move(body)); });
        return hasChanged ? std::optional(attribute) : std::nullopt;
      });
      return changed ? std::optional(node) : std::nullopt;
    });
  }

  std::optional<Message> emptied(Message body) {
    const size_t before = values_.size();
    visit(body);
    std::set<std::string> inputs;
    for (const Message& input : body.children(GraphField::input))
      inputs.insert(input.text(ValueInfoField::name));
    std::vector<Message> nodes;
    const auto take = [&](const TensorProto& tensor, const std::string& name) {
      if (!mayTrain(tensor, name) || inputs.contains(name)) return false;
      // Branches may use one name for different tensors, and an output must be a node's.
      std::string outer = name;
      for (int i = 1; roles_[name] > 1 && !taken_.insert(outer).second; ++i)
        outer = name + "." + std::to_string(i);
      if (outer != name)
        nodes.push_back(nodeMessage({.op = "Identity", .inputs = {outer}, .outputs = {name}}));
      values_[outer] = tensor.decode();
      return true;
    };
    filterChildren(body, GraphField::initializer, [&](const Message& message) {
      const TensorProto tensor(message);
      return !take(tensor, tensor.name());
    });
    for (Message& message : body.children(GraphField::node)) {
      if (lead_ > 0 && message.text(NodeField::op) == "Constant") {
        const NodeProto node = readNode(message, file_.opsets());
        if (valueOf(node) != nullptr && take(*valueOf(node), node.outputs[0])) continue;
      }
      nodes.push_back(std::move(message));
    }
    if (values_.size() == before) return std::nullopt;
    body.remove(GraphField::node);
    for (Message& node : nodes) body.add(GraphField::node, std::move(node));
    return body;
  }

  const File& file_;
  GraphEditor editor_;
  std::set<std::string> operands_, taken_;
  std::map<std::string, int64_t> roles_;  ///< how often each name is defined, or is an output
  /// Constants are weights only where layers take more values from them than initializers hold.
  int64_t lead_ = 0;
  bool hasSubgraphs_ = false;
  Tensors values_;
};

}  // namespace

std::shared_ptr<const File> withSourceParameters(const File& file, bool tiesEmbeddings) {
  return mappedFilesOf(file.message()).guard([&] {
    std::shared_ptr<const File> result = Hoister(file).hoisted();
    const auto apply = [&](const auto& edit) {
      if (auto edited = edit(result ? *result : file)) result = std::move(edited);
    };
    apply(withLinearModelsSpelledOut);
    apply(withOmittedLayers);
    apply(withMergesParted);
    apply(withOmittedBiases);
    apply(withRepeatsExpanded);
    apply([&](const File& parted) { return withCopiesTied(parted, tiesEmbeddings); });
    return result;
  });
}

}  // namespace regrad::onnx
