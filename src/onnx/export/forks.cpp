#include "onnx/export/forks.hpp"

#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/lower/fragment.hpp"
#include "onnx/lower/requests.hpp"

namespace regrad::onnx {
namespace {

/// Gives out names that the graphs which it has seen do not have.
class Namer {
 public:
  void avoid(const GraphProto& graph) { collectNames(graph, taken_); }

  std::string fresh() {
    std::string name = fmt::format("regrad/Branch_{}", taken_.size());
    while (!taken_.insert(name).second) name += '_';
    return name;
  }

  /// What `graph` adds to the inputs and initializers of `around`, under new names.
  GraphProto apart(const GraphProto& graph, const File* around) {
    GraphProto own{.nodes = graph.nodes, .outputs = graph.outputs};
    std::map<std::string, std::string> names;
    for (TensorProto tensor : graph.initializers) {
      if (around != nullptr && around->findInitializer(tensor.name()) != nullptr) continue;
      std::string& name = tensor.name();
      name = names.emplace(name, fresh()).first->second;
      own.initializers.push_back(std::move(tensor));
    }
    for (NodeProto& node : own.nodes) {
      for (const std::string& name : node.outputs) {
        if (!name.empty()) names[name] = fresh();
      }
      rename(node, names);
    }
    for (ValueInfo& output : own.outputs) {
      if (names.contains(output.name)) output.name = names.at(output.name);
    }
    return own;
  }

 private:
  std::set<std::string> taken_;
};

NodeProto identity(const std::string& from, const std::string& to) {
  return {.op = "Identity", .inputs = {from}, .outputs = {to}};
}

/// The model with the nodes, inputs and outputs of `graph` for its own, and its initializers too.
SharedFile rebuilt(const File& file, const GraphProto& graph, const Opsets& opsets) {
  Message whole = file.message().child(ModelField::graph);
  whole.remove(GraphField::node)
      .remove(GraphField::input)
      .remove(GraphField::output)
      .remove(kValueInfoField);
  const Message more = graphMessage(graph);
  for (const int field :
       {GraphField::node, GraphField::initializer, GraphField::input, GraphField::output}) {
    for (Message& part : more.children(field)) whole.add(field, std::move(part));
  }
  Message model = withGraph(file.message(), std::move(whole), opsets);
  return std::make_shared<const File>(std::move(model.remove(ModelField::functions)));
}

/// A body that reads past the end of a list. The place comes from the feed, so that it is not
/// folded.
GraphProto failingBody(const std::string& fault, const std::string& condition,
                       const std::vector<ValueInfo>& outputs, Namer& namer) {
  GraphProto body;
  const auto add = [&](std::string op, Names inputs, std::vector<AttributeProto> attributes) {
    body.nodes.push_back({.op = std::move(op),
                          .inputs = std::move(inputs),
                          .outputs = {namer.fresh()},
                          .attributes = std::move(attributes)});
    return body.nodes.back().outputs[0];
  };
  const auto castTo = [&](const std::string& x, DType dtype) {
    return add("Cast", {x}, {attributeOf("to", static_cast<int64_t>(dtype))});
  };
  const std::string nothing =
      add("Constant", {}, {attributeOf("value", Tensor::zeros(DType::float32, {0}))});
  const std::string read = add("Gather", {nothing, castTo(condition, DType::int64)}, {});
  body.nodes.back().name = fault;
  for (const ValueInfo& output : outputs) {
    require(output.kind == TensorView::Kind::tensor && !output.optional, "{}", fault);
    body.outputs.push_back({{castTo(read, output.dtype), output.dtype, {}, false}, true});
  }
  return body;
}

/// What both declare of a tensor. Where their ranks differ, nothing is right, and `declared`
/// stays.
ValueInfo eitherOf(ValueInfo a, const ValueInfo& b, const ValueInfo& declared) {
  if (a.shape.size() != b.shape.size()) {
    a.shape.assign(declared.shape.size(), Axis());
    a.has_rank = declared.has_rank;
    return a;
  }
  for (size_t i = 0; i < a.shape.size(); ++i) {
    if (a.shape[i] != b.shape[i]) a.shape[i] = Axis();
  }
  return a;
}

}  // namespace

SharedFile conditionOf(const File& file, const NodeProto& fork) {
  const std::set<std::string> needed = ancestors(file, {fork.inputs[0]});
  const auto isNeeded = [&](const std::string& name) {
    return !name.empty() && needed.contains(name);
  };
  GraphProto graph{.outputs = {{{fork.inputs[0]}}}};
  std::ranges::copy_if(file.graph().inputs, std::back_inserter(graph.inputs), isNeeded,
                       &ValueInfo::name);
  for (const NodeProto& node : file.graph().nodes) {
    if (std::ranges::any_of(node.outputs, isNeeded)) graph.nodes.push_back(node);
  }
  return rebuilt(file, graph, file.opsets());
}

SharedFile withBranch(const File& file, const NodeProto& fork, std::string_view branch) {
  Namer namer;
  namer.avoid(file.graph());
  GraphProto taken = namer.apart(fork.attribute(branch)->graphs.at(0), nullptr);
  for (NodeProto& node : taken.nodes) node.name.clear();  // the main graph may have the same
  for (size_t i = 0; const std::string& name : fork.outputs) {
    const std::string& source = taken.outputs.at(i++).name;
    if (!name.empty()) taken.nodes.push_back(identity(source, name));
  }
  GraphProto graph{.initializers = taken.initializers,
                   .inputs = file.graph().inputs,
                   .outputs = file.graph().outputs};
  for (const NodeProto& node : file.graph().nodes) {
    if (&node != &fork) graph.nodes.push_back(node);
    if (&node == &fork) std::ranges::move(taken.nodes, std::back_inserter(graph.nodes));
  }
  return rebuilt(file, graph, file.opsets());
}

SharedFile joinVariants(const File& file, const File& condition, const Variant& then,
                        const Variant& otherwise) {
  const File& first = *(then.file ? then : otherwise).file;
  const File& last = *(otherwise.file ? otherwise : then).file;
  Namer namer;
  Opsets opsets;
  for (const File* part : {&first, &last, &condition}) {
    namer.avoid(part->graph());
    opsets.insert(part->opsets().begin(), part->opsets().end());
  }
  namer.avoid(file.graph());

  GraphProto graph = namer.apart(condition.graph(), &file);
  NodeProto fork{.op = "If", .inputs = {graph.outputs[0].name}};
  graph.outputs.clear();
  for (size_t i = 0; i < file.graph().inputs.size(); ++i) {
    graph.inputs.push_back(
        eitherOf(first.graph().inputs[i], last.graph().inputs[i], file.graph().inputs[i]));
  }
  std::vector<ValueInfo> made;
  std::vector<size_t> places;
  for (size_t i = 0; i < file.graph().outputs.size(); ++i) {
    const ValueInfo& output = graph.outputs.emplace_back(
        eitherOf(first.graph().outputs[i], last.graph().outputs[i], file.graph().outputs[i]));
    if (file.producer(output.name) == nullptr || std::ranges::count(fork.outputs, output.name) > 0)
      continue;
    fork.outputs.push_back(output.name);
    made.push_back(output);
    places.push_back(i);
  }
  const auto bodyOf = [&](const Variant& variant) {
    if (!variant.file) return failingBody(variant.fault, fork.inputs[0], made, namer);
    GraphProto body = namer.apart(variant.file->graph(), &file);
    const std::vector<ValueInfo> all = std::exchange(body.outputs, {});
    for (const size_t i : places) {
      ValueInfo& output = body.outputs.emplace_back(all[i]);
      body.nodes.push_back(identity(output.name, namer.fresh()));
      output.name = body.nodes.back().outputs[0];
      output.has_rank = false;
    }
    return body;
  };
  fork.attributes.push_back(attributeOf("then_branch", bodyOf(then)));
  fork.attributes.push_back(attributeOf("else_branch", bodyOf(otherwise)));
  graph.nodes.push_back(std::move(fork));
  return rebuilt(file, graph, opsets);
}

}  // namespace regrad::onnx
