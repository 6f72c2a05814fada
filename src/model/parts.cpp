#include "onnx/format/parts.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/edit.hpp"
#include "onnx/edit/transposed.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/format/source_files.hpp"
#include "onnx/lower/fragment.hpp"

namespace regrad {
namespace {

using onnx::GraphField;
using onnx::Message;
using onnx::NodeProto;
using onnx::TensorField;

/// Fills the outline of a part from the model that holds it.
class PartReader {
 public:
  PartReader(const onnx::File& whole, const onnx::Part& part)
      : whole_(whole),
        part_(part),
        prefix_(part.prefix()),
        graph_(part.outline.child(onnx::ModelField::graph)),
        opsets_(onnx::readOpsets(part.outline.children(onnx::ModelField::opsetImport))) {
    for (Message& tensor :
         whole.message().child(onnx::ModelField::graph).children(GraphField::initializer)) {
      stored_[tensor.text(TensorField::name)] = std::move(tensor);
    }
  }

  std::shared_ptr<const onnx::File> read() {
    fillInitializers();
    for (const Message& input : graph_.children(GraphField::input))
      given_.insert(prefix_ + input.text(onnx::ValueInfoField::name));
    findNodes(whole_.graph());
    const std::set<std::string> added = addedInitializers();
    Message model = part_.outline;
    if (added.empty()) {
      model.set(onnx::ModelField::graph, graph_);
    } else {
      takeNodes(added);
      model = onnx::withGraph(std::move(model), graph_, opsets_);
    }
    const auto file = std::make_shared<const onnx::File>(std::move(model));
    return part_.isAtRest ? onnx::forInference(*file, {}) : file;
  }

 private:
  std::string ownName(const std::string& name) const {
    return name.starts_with(prefix_) ? name.substr(prefix_.size()) : name;
  }

  /// An initializer, or a copy of what a tie has put in the place of one.
  std::optional<Message> valueOf(const std::string& name) const {
    if (const auto found = stored_.find(name); found != stored_.end()) return found->second;
    const NodeProto* view = whole_.producer(name);
    if (view == nullptr || !(view->is("Transpose") || view->is("Reshape"))) return {};
    std::optional<Message> source = valueOf(view->inputs.at(0));
    if (!source) return {};
    const onnx::AttributeProto* order = view->attribute("perm");
    if (order != nullptr && std::ranges::is_sorted(order->integers)) return source;
    const Tensor values = onnx::TensorProto(*source).decode();
    if (view->is("Transpose") && values.shape().size() == 2)
      return onnx::tensorMessage(name, onnx::transposedMatrix(values));
    const std::optional<Ints> shape = onnx::reshapedBy(whole_, *view, values.shape());
    return shape ? std::optional(onnx::tensorMessage(name, values.reshaped(*shape))) : std::nullopt;
  }

  /// One that is gone is left out, since no node may read it any more.
  void fillInitializers() {
    std::vector<Message> filled;
    for (const Message& old : graph_.children(GraphField::initializer)) {
      const std::string name = old.text(TensorField::name);
      std::optional<Message> now = valueOf(prefix_ + name);
      if (!now) continue;
      require(now->integers(TensorField::dims) == old.integers(TensorField::dims) &&
                  now->integer(TensorField::dtype) == old.integer(TensorField::dtype),
              "'{}{}' has changed its type or shape", prefix_, name);
      now->set(TensorField::name, std::string_view(name)).remove(TensorField::docString);
      if (old.has(TensorField::docString))
        now->add(TensorField::docString, old.bytes(TensorField::docString));
      filled.push_back(std::move(*now));
      given_.insert(prefix_ + name);
    }
    replace(GraphField::initializer, std::move(filled));
  }

  void replace(int field, std::vector<Message> children) {
    graph_.remove(field);
    for (Message& child : children) graph_.add(field, std::move(child));
  }

  /// Those of the first call, which may lie in a subgraph.
  void findNodes(const onnx::GraphProto& graph) {
    const auto isOwn = [&](const std::string& name) { return name.starts_with(prefix_); };
    for (const NodeProto& node : graph.nodes) {
      if (std::ranges::any_of(node.outputs, isOwn)) {
        if (!given_.contains(node.outputs[0])) nodes_.push_back(node);
        continue;
      }
      for (const onnx::AttributeProto& attribute : node.attributes) {
        for (const onnx::GraphProto& body : attribute.graphs) findNodes(body);
      }
    }
  }

  /// What its nodes read, and did not when it was called: adapters, codes, or an untied copy. One
  /// of another part that has a note is an old weight, which converted nodes read past its tie.
  std::set<std::string> addedInitializers() const {
    std::set<std::string> added;
    for (const NodeProto& node : nodes_) {
      for (const std::string& name : onnx::namesRead(node)) {
        const onnx::TensorProto* tensor = whole_.findInitializer(name);
        if (tensor == nullptr || given_.contains(name)) continue;
        if (name.starts_with(prefix_) || tensor->note().empty()) added.insert(name);
      }
    }
    const onnx::Uses uses(whole_);
    for (const auto& [name, tensor] : stored_) {
      require(!name.starts_with(prefix_) || given_.contains(name) || uses.count(name) > 0,
              "the nodes that read '{}' have been cut away; take the part before with_outputs",
              name);
    }
    return added;
  }

  /// Uses the nodes as they are now, and then those of the outline that have been cut away.
  void takeNodes(const std::set<std::string>& added) {
    require(whole_.opsets().at("") == opsets_[""] || onnx::hasOwnOpsets({.nodes = nodes_}),
            "it has gained weights such as '{}', and its nodes were converted to another opset "
            "when the whole was saved; call the part anew, and leave the whole in memory",
            *added.begin());
    std::map<std::string, std::string> names;
    std::set<std::string> all, made;
    onnx::collectNames(whole_.graph(), all);
    for (const std::string& name : all) names[name] = ownName(name);
    const std::vector<Message> before = graph_.children(GraphField::node);
    std::map<onnx::Names, Message> unchanged;
    std::map<std::string, Bytes> ops;  // these bytes tell which files the model came from
    for (const Message& node : before) {
      unchanged[keyOf(onnx::readNode(node, opsets_))] = node;
      ops[node.text(onnx::NodeField::op)] = node.bytes(onnx::NodeField::op);
    }

    std::vector<Message> nodes;
    for (NodeProto& node : nodes_) {
      onnx::rename(node, names);
      onnx::forEachWithin(node, [&](NodeProto& one) {
        one.name = ownName(one.name);
        one.hasOwnOpset &= opsets_.emplace(one.domain, one.opset).first->second != one.opset;
      });
      made.insert(node.outputs.begin(), node.outputs.end());
      const auto old = node.captures.empty() ? unchanged.find(keyOf(node)) : unchanged.end();
      nodes.push_back(old != unchanged.end() ? old->second : onnx::nodeMessage(node));
      if (ops.contains(node.op)) nodes.back().set(onnx::NodeField::op, ops.at(node.op));
    }
    made.erase("");
    for (const Message& node : before) {
      const auto isMade = [&](const std::string& name) { return made.contains(name); };
      if (std::ranges::none_of(node.texts(onnx::NodeField::output), isMade)) nodes.push_back(node);
    }
    replace(GraphField::node, std::move(nodes));
    for (const std::string& name : added) {
      Message& tensor = stored_.at(name).set(TensorField::name, std::string_view(ownName(name)));
      graph_.add(GraphField::initializer, tensor);
    }
  }

  static onnx::Names keyOf(const NodeProto& node) {
    onnx::Names key = node.inputs;
    key.push_back(node.qualifiedOp());
    key.insert(key.end(), node.outputs.begin(), node.outputs.end());
    return key;
  }

  const onnx::File& whole_;
  const onnx::Part& part_;
  std::string prefix_;
  Message graph_;
  onnx::Opsets opsets_;
  std::map<std::string, Message> stored_;  ///< the initializers of the whole
  std::set<std::string> given_;            ///< the part's inputs and initializers, as named there
  std::vector<NodeProto> nodes_;
};

}  // namespace

std::vector<std::string> Model::parts() const {
  onnx::Names names;
  onnx::mappedFilesOf(file_->message()).guard([&] {
    for (const onnx::Part& part : onnx::partsOf(file_->message())) names.push_back(part.name);
  });
  return names;
}

Model Model::part(const std::string& name) const {
  const size_t slash = name.find('/');
  if (slash != std::string::npos) return part(name.substr(0, slash)).part(name.substr(slash + 1));
  const onnx::Names names = parts();
  const auto found = std::ranges::find(names, name);
  require(!names.empty(), "the model has no part '{}', nor any other; Builder.call makes them",
          name);
  require(found != names.end(), "the model has no part '{}'; its parts are {}{}", name,
          quotedList(names), didYouMean(name, names));
  try {
    return Model(onnx::mappedFilesOf(file_->message()).guard([&] {
      return PartReader(*file_, onnx::partsOf(file_->message())[found - names.begin()]).read();
    }));
  } catch (const Error& error) {
    fail("the model has changed too much for its part '{}' to be taken out: {}", name,
         error.what());
  }
}

}  // namespace regrad
