#include "ops/scan.hpp"

#include "ir/rewriter.hpp"
#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

Type rowType(Value x) { return {x.dtype(), subShape(x.shape(), 1, x.rank())}; }

// Every trip collects tensors of the shapes that the first does.
Types inferScan(const Node& node) {
  const ScanBody& body = bodyOf(node);
  ScanOperands first = body.split(node.inputs());
  for (Value& x : first.walked) x = full(node.graph(), rowType(x).shape, 0, x.dtype());
  Values stacked = body(first);
  stacked.erase(stacked.begin(), stacked.begin() + std::ssize(first.state));
  Types types;
  for (const Value x : first.state) {
    types.push_back(x.type());
    if (!body.stops) stacked.push_back(x);
  }
  for (const Value x : stacked) types.push_back({x.dtype(), joined(node.dims(), x.shape())});
  return types;
}

}  // namespace

const Primitive kScan = {.name = "scan", .infer = inferScan, .infersFromValues = true};

Values ScanOperands::all() const {
  Values list = state;
  list.insert(list.end(), walked.begin(), walked.end());
  list.insert(list.end(), captured.begin(), captured.end());
  return list;
}

Values ScanBody::operator()(const ScanOperands& arguments) const {
  return substituted(results, parameters.all(), arguments.all());
}

ScanOperands ScanBody::split(const Values& list) const {
  const auto walked = list.begin() + std::ssize(parameters.state);
  const auto captured = walked + std::ssize(parameters.walked);
  return {{list.begin(), walked}, {walked, captured}, {captured, list.end()}};
}

Values scan(Graph& graph, Dim trips, const ScanOperands& operands,
            FunctionRef<Values(const ScanOperands&)> trip, bool stops) {
  constexpr auto kParameter = InputKey::Kind::parameter;
  const auto standIn = [&](const Type& type) { return graph.standIn(type, kParameter); };
  const int64_t start = graph.size();
  const auto body = std::make_shared<ScanBody>();
  for (const Value x : operands.state) body->parameters.state.push_back(standIn(x.type()));
  for (const Value x : operands.walked) body->parameters.walked.push_back(standIn(rowType(x)));
  for (const Value x : operands.captured) body->parameters.captured.push_back(standIn(x.type()));
  body->results = trip(body->parameters);
  body->stops = stops;
  for (size_t i = 0; i < operands.state.size(); ++i) {
    body->results[i] = reshape(body->results[i], operands.state[i].shape());
  }
  // A size in the body may follow from a parameter of a loop around it. That is captured too, or
  // else it would stay behind when the outer body is given its arguments.
  Values inputs = operands.all();
  for (const Node* node : nodesBehind(body->results)) {
    if (node->id() >= start || !node->is(kInput) || InputKey::of(*node).kind != kParameter)
      continue;
    body->parameters.captured.push_back(node->output());
    inputs.push_back(node->output());
  }
  Values results = graph.add(kScan, inputs, {{"body", body}}, {trips});
  results.resize(body->results.size());
  return results;
}

Values substituted(const Values& values, const Values& from, const Values& to) {
  if (from.empty()) return values;
  Rewriter rewriter(from[0].graph());
  for (const Value replaced : from) {
    for (const Value sibling : replaced.node().outputs()) rewriter.substitute(sibling, sibling);
  }
  for (size_t i = 0; i < from.size(); ++i) rewriter.substitute(from[i], to[i]);
  return rewriter(values);
}

}  // namespace regrad::ops
