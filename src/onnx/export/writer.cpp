#include "onnx/export/writer.hpp"

#include <ranges>

#include "onnx/lower/fragment.hpp"
#include "onnx/lower/infer.hpp"
#include "ops/ops.hpp"

namespace regrad::onnx {
namespace {

/// A constant this small is written again where it is needed, and shared with no tensor of the
/// model that a feed might override.
bool isLiteral(Value value) { return value.is(kConstant) && value.constant()->size() <= 64; }

/// Sizes in the body of a loop go unnamed: a runtime may take equal names for equal buffers.
ValueInfo declare(const std::string& name, const Type& type) {
  ValueInfo info{infoOf(name, type), true};
  for (Axis& axis : info.shape) {
    if (std::holds_alternative<std::string>(axis)) axis = std::monostate{};
  }
  return info;
}

/// Drops the nodes of ours that make nothing `live`, and what our loops collect in vain.
void prune(std::vector<NodeProto>& nodes, const std::set<std::string>& ours,
           std::set<std::string>& live) {
  std::vector<NodeProto> kept;
  for (NodeProto& node : nodes | std::views::reverse) {
    const auto isDead = [&](const std::string& name) {
      return ours.contains(name) && !live.contains(name);
    };
    if (std::ranges::all_of(node.outputs, isDead)) continue;
    if (node.is("Loop") && ours.contains(node.outputs[0])) {
      GraphProto& body = node.attributes[0].graphs[0];
      for (size_t i = node.outputs.size(); i-- > node.inputs.size() - 2;) {
        if (!isDead(node.outputs[i])) continue;
        node.outputs.erase(node.outputs.begin() + i);
        body.outputs.erase(body.outputs.begin() + i + 1);
      }
      for (const ValueInfo& output : body.outputs) live.insert(output.name);
      prune(body.nodes, ours, live);
    }
    for (std::string& name : namesRead(node)) live.insert(std::move(name));
    kept.push_back(std::move(node));
  }
  nodes.assign(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
}

}  // namespace

void Writer::keep(const NodeProto& node) { scope_.nodes.push_back(node); }

void Writer::adopt(const std::string& name, Value value) {
  if (isLiteral(value) || ops::isContainer(value)) return;
  scope_.names.emplace(value, name);
  adopted_.insert(value);
  for (int64_t axis = 0; axis < value.rank(); ++axis) {
    if (const Value size = value.dim(axis).value()) scope_.axes.try_emplace(size, value, axis);
  }
  if (value.is(ops::kTag)) adopt(name, value.operand(0));
}

void Writer::define(const std::string& name, Value value) {
  const std::string source = nameOf(value);
  if (fresh_.contains(source) && renamed_.emplace(source, name).second) {
    roots_.insert(source);
    return;
  }
  if (ops::isContainer(value)) need(16, "Identity of a sequence");
  scope_.nodes.push_back({.op = "Identity", .inputs = {source}, .outputs = {name}});
}

std::vector<NodeProto> Writer::finish() {
  prune(scope_.nodes, fresh_, roots_);
  for (NodeProto& node : scope_.nodes) rename(node, renamed_);
  return std::move(scope_.nodes);
}

void Writer::need(int64_t opset, std::string_view what) {
  if (opset > needed_.first) needed_ = {opset, std::string(what)};
}

Values Writer::write(std::string op, const Values& inputs, const Types& results,
                     AttributeList attributes) {
  need(kOldestWritten, op);
  NodeProto node{.op = std::move(op), .attributes = std::move(attributes)};
  for (const Value input : inputs) node.inputs.push_back(input ? nameOf(input) : "");
  Values leaves;
  for (const Type& type : results) {
    const std::string& name = node.outputs.emplace_back(freshName(node.op));
    scope_.names[leaves.emplace_back(graph_.input(name, type))] = name;
    if (type.dtype == DType::bfloat16) need(13, "bfloat16");
    if (isNarrow(type.dtype)) need(21, dtype_name(type.dtype));
  }
  scope_.nodes.push_back(std::move(node));
  return leaves;
}

GraphProto Writer::writeBody(const Node& scan) {
  const ops::ScanBody& body = ops::bodyOf(scan);
  ops::ScanOperands arguments = body.split(scan.inputs());
  for (const Value input : scan.inputs()) nameOf(input);

  struct Restore {
    Scope& current;
    Scope outer;
    ~Restore() { current = std::move(outer); }
  };
  std::vector<NodeProto> before = std::exchange(scope_.nodes, {});
  Restore restore{scope_, scope_};
  restore.outer.nodes = std::move(before);

  GraphProto graph;
  const auto parameter = [&](const Type& type) {
    const std::string name = graph.inputs.emplace_back(declare(freshName("Trip"), type)).name;
    return scope_.names.emplace(graph_.input(name, type), name).first->first;
  };
  const Value index = parameter({DType::int64, {}});
  const Value goesOn = parameter({DType::boolean, {}});
  for (Value& x : arguments.state) x = parameter(x.type());
  for (Value& x : arguments.walked) {
    x = writeOne("Gather", {x, index}, {x.dtype(), ops::subShape(x.shape(), 1, x.rank())});
  }
  Values results = ops::tripOf(scan, arguments);
  results.insert(results.begin(), body.options.stops ? results[0] : goesOn);
  for (const Value result : results) {
    const Value own = writeOne("Identity", {result}, result.type());
    graph.outputs.push_back(declare(nameOf(own), own.type()));
  }
  graph.nodes = std::move(scope_.nodes);
  return graph;
}

Value Writer::spelling(Value value) const {
  if (adopted_.contains(value)) return {};
  const auto found = scope_.spellings.find(value);
  // A leaf says less than the value that it stands for.
  return found == scope_.spellings.end() || found->second.is(kInput) ? value
                                                                     : spelling(found->second);
}

bool Writer::isAtHand(Value value) const {
  return scope_.names.contains(value) || scope_.axes.contains(value);
}

// The nodes are written oldest first, so the depth of the graph is not that of the recursion.
std::string Writer::nameOf(Value value) {
  if (const auto found = scope_.names.find(value); found != scope_.names.end())
    return found->second;
  if (const auto found = scope_.axes.find(value); found != scope_.axes.end()) {
    const auto [tensor, axis] = found->second;
    const Value shape = writeOne("Shape", {tensor}, {DType::int64, {tensor.rank()}});
    const std::string name = nameOf(writeOne("Gather", {shape, graph_.scalar(axis)}, value.type()));
    return scope_.names[value] = name;
  }
  const auto isDone = [&](const Node& node) {
    if (&node == &value.node()) return false;
    return node.is(ops::kHostCall) ||
           std::ranges::all_of(node.outputs(), [&](Value output) { return isAtHand(output); });
  };
  for (const Node* node : nodesBehind({value}, isDone)) {
    if (!isDone(*node)) writeNode(*node);
  }
  return scope_.names.at(value);
}

void Writer::writeNode(const Node& node) {
  const Values results = exportNode(node, *this);
  for (int i = 0; i < std::ssize(results); ++i) {
    const std::string name = nameOf(results[i]);
    if (scope_.names.emplace(node.output(i), name).second) {
      scope_.spellings[node.output(i)] = results[i];
    }
  }
}

std::string Writer::freshName(std::string_view op) {
  std::string name = fmt::format("regrad/{}_{}", op, fresh_.size());
  while (taken_.contains(name)) name += '_';
  return *fresh_.insert(std::move(name)).first;
}

}  // namespace regrad::onnx
