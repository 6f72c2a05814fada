#include "model/cutting.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/format/parts.hpp"
#include "onnx/lower/fragment.hpp"
#include "onnx/lower/infer.hpp"

namespace regrad {
namespace {

using onnx::GraphField;
using onnx::Message;
using onnx::ModelField;
using onnx::NodeField;
using onnx::ValueInfoField;

/// The model, with its functions inlined if one of `tensors` is inside them.
Message withNodesFor(const onnx::File& file, const onnx::Names& tensors) {
  Message model = file.message(), graph = model.child(ModelField::graph);
  if (!model.has(ModelField::functions)) return model;
  std::set<std::string> inside(tensors.begin(), tensors.end());
  std::erase_if(inside, [&](const std::string& name) { return file.producer(name) == nullptr; });
  for (const Message& node : graph.children(GraphField::node)) {
    for (const std::string& name : node.texts(NodeField::output)) inside.erase(name);
  }
  return inside.empty() ? model : withFunctionsInlined(file);
}

/// The tensors that some others need. A call of a function counts as one node.
class Needed {
 public:
  Needed(const Message& graph, const onnx::Opsets& opsets) {
    for (const Message& stored : graph.children(GraphField::node)) {
      const onnx::NodeProto node = onnx::readNode(stored, opsets);
      onnx::Names linked = onnx::namesRead(node);
      linked.insert(linked.end(), node.outputs.begin(), node.outputs.end());
      for (const onnx::AttributeProto& listed : node.attributes) {
        if (node.isGradient()) std::ranges::copy(listed.strings, std::back_inserter(linked));
      }
      for (const std::string& output : node.outputs) links_[output] = linked;
    }
  }

  void add(onnx::Names open) {
    while (!open.empty()) {
      const std::string name = std::move(open.back());
      open.pop_back();
      if (!name.empty() && names_.insert(name).second)
        std::ranges::copy(links_[name], std::back_inserter(open));
    }
  }

  bool has(const std::string& name) const { return names_.contains(name); }

 private:
  std::map<std::string, onnx::Names> links_;
  std::set<std::string> names_;
};

/// The parts that have a node among those that are needed.
std::vector<onnx::Part> partsInUse(const onnx::File& file, const Needed& needed) {
  std::set<std::string> used;
  for (const onnx::NodeProto& node : file.graph().nodes) {
    if (std::ranges::none_of(node.outputs, [&](const auto& name) { return needed.has(name); }))
      continue;
    std::set<std::string> made;
    onnx::collectNames({node}, made);
    for (const std::string& name : made) {
      const size_t end = name.find_first_of("/#");
      if (end != std::string::npos) used.insert(name.substr(0, end));
    }
  }
  std::vector<onnx::Part> parts = onnx::partsOf(file.message());
  std::erase_if(parts, [&](const onnx::Part& part) { return !used.contains(part.name); });
  return parts;
}

/// A tie may have made some of them the results of nodes.
onnx::Names weightsOf(const onnx::Part& part, const onnx::File& file) {
  onnx::Names names;
  for (const Message& tensor :
       part.outline.child(ModelField::graph).children(GraphField::initializer)) {
    names.push_back(part.prefix() + tensor.text(onnx::TensorField::name));
  }
  for (const onnx::TensorProto& tensor : file.graph().initializers) {
    if (tensor.name().starts_with(part.prefix())) names.push_back(tensor.name());
  }
  return names;
}

std::map<std::string, Message> declarationsIn(const Message& graph, int field) {
  std::map<std::string, Message> infos;
  for (const Message& info : graph.children(field)) infos[info.text(ValueInfoField::name)] = info;
  return infos;
}

/// A tensor that was no output has no declared type.
std::shared_ptr<const onnx::File> cutTo(const onnx::File& file, const onnx::Names& tensors) {
  Message model = withNodesFor(file, tensors), graph = model.child(ModelField::graph);
  Needed needed(graph, file.opsets());
  needed.add(tensors);
  if (model.has(ModelField::parts)) {
    const std::vector<onnx::Part> parts = partsInUse(file, needed);
    for (const onnx::Part& part : parts) needed.add(weightsOf(part, file));
    model = onnx::withParts(std::move(model), parts);
  }
  const auto keepNeeded = [&](int field, int nameField) {
    onnx::filterChildren(graph, field, [&](const Message& entry) {
      return std::ranges::any_of(entry.texts(nameField),
                                 [&](const std::string& name) { return needed.has(name); });
    });
  };
  keepNeeded(GraphField::node, NodeField::output);
  keepNeeded(GraphField::initializer, onnx::TensorField::name);
  keepNeeded(GraphField::input, ValueInfoField::name);
  keepNeeded(onnx::kValueInfoField, ValueInfoField::name);

  std::map<std::string, Message> outputs = declarationsIn(graph, GraphField::output);
  graph.remove(GraphField::output);
  for (const std::string& name : tensors) {
    graph.add(GraphField::output,
              outputs.try_emplace(name, Message().add(ValueInfoField::name, name)).first->second);
  }
  return std::make_shared<const onnx::File>(model.set(ModelField::graph, graph));
}

}  // namespace

Message withFunctionsInlined(const onnx::File& file) {
  Message model = file.message(), graph = model.child(ModelField::graph);
  onnx::Opsets opsets = file.opsets();
  graph.remove(GraphField::node);
  for (onnx::NodeProto node : file.graph().nodes) {
    onnx::keepOpset(node, opsets);
    graph.add(GraphField::node, onnx::nodeMessage(node));
  }
  return onnx::withGraph(model.remove(ModelField::functions), graph, opsets);
}

std::shared_ptr<const onnx::File> withOutputs(const onnx::File& file, const onnx::Names& tensors) {
  std::shared_ptr<const onnx::File> cut = cutTo(file, tensors);
  onnx::Names open;
  for (const onnx::ValueInfo& output : cut->graph().outputs) {
    if (!output.hasType) open.push_back(output.name);
  }
  if (open.empty()) return cut;

  Message graph = cut->message().child(ModelField::graph);
  std::map<std::string, Message> known = declarationsIn(graph, onnx::kValueInfoField);
  for (const TensorInfo& info : onnx::inferTensors(*cut, open)) {
    // Without a rank, the type is a guess.
    if (info.has_rank) known[info.name] = onnx::infoMessage(info);
  }
  graph.editChildren(GraphField::output, [&](Message&& output) -> std::optional<Message> {
    const std::string name = output.text(ValueInfoField::name);
    if (!known.contains(name) || std::ranges::count(open, name) == 0) return std::nullopt;
    return known.at(name);
  });
  onnx::filterChildren(graph, onnx::kValueInfoField, [&](const Message& info) {
    return std::ranges::count(open, info.text(ValueInfoField::name)) == 0;
  });
  return std::make_shared<const onnx::File>(Message(cut->message()).set(ModelField::graph, graph));
}

}  // namespace regrad
