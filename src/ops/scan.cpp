#include "ops/scan.hpp"

#include "ops/ops.hpp"
#include "ops/scan_closure.hpp"

namespace regrad::ops {
namespace {

Type rowType(Value x) { return {x.dtype(), subShape(x.shape(), 1, x.rank())}; }

// Every trip collects tensors of the shapes that the first does.
Types inferScan(const Node& node) {
  ScanOperands first = operandsOf(node);
  Types types;
  for (const Value x : first.state) types.push_back(x.type());
  for (const Value y : std::span(bodyOf(node).results).subspan(first.state.size())) {
    Type& type = types.emplace_back(Type{y.dtype(), joined({tripsOf(node)}, y.shape())});
    if (isStatic(y.shape())) continue;
    ScanOperands zeros = first;
    for (Value& x : zeros.walked) x = full(node.graph(), rowType(x).shape, 0, x.dtype());
    for (Dim& dim : std::span(type.shape).subspan(1)) {
      if (!dim.isStatic()) dim = Dim(instantiated(node, {dim.value()}, zeros)[0]);
    }
  }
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

bool ScanBody::isLike(const Body& other) const {
  const auto* twin = dynamic_cast<const ScanBody*>(&other);
  return twin != nullptr && twin->results == results && twin->parameters == parameters &&
         twin->sizes == sizes && twin->options == options;
}

ScanOperands ScanBody::split(const Values& list) const {
  const auto walked = list.begin() + std::ssize(parameters.state);
  const auto captured = walked + std::ssize(parameters.walked);
  return {{list.begin(), walked}, {walked, captured}, {captured, list.end()}};
}

size_t ScanBody::collect(Value value) {
  const size_t place =
      std::find(results.begin() + std::ssize(parameters.state), results.end(), value) -
      results.begin();
  if (place == results.size()) results.push_back(value);
  return place;
}

Values scan(Graph& graph, Dim trips, const ScanOperands& operands,
            FunctionRef<Values(const ScanOperands&)> trip, ScanOptions options) {
  OpenLoop loop{graph.size(), operands, tripStandIns(operands), {}, options};
  const ScanOperands given = loop.parameters;
  const Values results = trip(given);
  const size_t states = given.state.size();

  // A state that is only passed on needs neither copies nor a history.
  Values outputs(options.stops ? states : results.size());
  loop.operands.state = loop.parameters.state = {};
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value result = i < states ? reshape(results[i], given.state[i].shape()) : results[i];
    if (i < states) {
      const bool stays = result == given.state[i] && (!options.stops || i >= 2);
      (stays ? loop.parameters.captured : loop.parameters.state).push_back(given.state[i]);
      (stays ? loop.operands.captured : loop.operands.state).push_back(operands.state[i]);
      if (stays) outputs[i] = operands.state[i];
    }
    if (!outputs[i]) loop.results.push_back(result);
  }
  if (loop.results.empty()) return outputs;
  if (options.hoists) {
    loop.results = substituted(loop.results, std::exchange(loop.parameters.captured, {}),
                               std::exchange(loop.operands.captured, {}));
  }

  const Node& node = addClosed(graph, trips, loop);
  const bool isShort = !options.stops && trips.isStatic() && trips.get() <= kFewTrips;
  const Values made = isShort ? unrolled(node) : node.outputs();
  for (size_t next = 0; Value & output : outputs) {
    if (!output) output = made[next++];
  }
  return outputs;
}

ScanOperands tripStandIns(const ScanOperands& operands) {
  constexpr auto kParameter = InputKey::Kind::parameter;
  ScanOperands own = operands;
  for (Value& x : own.state) x = x.graph().standIn(x.type(), kParameter);
  for (Value& x : own.walked) x = x.graph().standIn(rowType(x), kParameter);
  for (Value& x : own.captured) x = x.graph().standIn(x.type(), kParameter);
  return own;
}

Values instantiated(const Node& scan, const Values& values, const ScanOperands& arguments) {
  const ScanBody& body = bodyOf(scan);
  Rewriter rewriter(scan.graph());
  for (size_t i = 0; i < body.sizes.size(); ++i)
    rewriter.substitute(body.sizes[i], scan.graph().scalar(scan.dims()[1 + i]));
  const Values parameters = body.parameters.all(), given = arguments.all();
  for (size_t i = 0; i < given.size(); ++i) rewriter.substitute(parameters[i], given[i]);
  return rewriter(values);
}

Values tripOf(const Node& scan, const ScanOperands& arguments) {
  return instantiated(scan, bodyOf(scan).results, arguments);
}

Values collectedToo(const Node& scan, const Values& values) {
  const auto body = std::make_shared<ScanBody>(bodyOf(scan));
  body->compiled.clear();
  Ints places;
  for (const Value value : values) places.push_back(body->collect(value));
  Graph& graph = scan.graph();
  return permuted(
      graph.within(scan,
                   [&] { return graph.add(kScan, scan.inputs(), {{"body", body}}, scan.dims()); }),
      places);
}

Values unrolled(const Node& scan) {
  const ScanOperands operands = operandsOf(scan);
  const size_t states = operands.state.size();
  ScanOperands now = operands;
  std::vector<Values> rows(scan.types().size());
  for (int64_t t = 0; t < tripsOf(scan).get(); ++t) {
    for (size_t i = 0; i < now.walked.size(); ++i)
      now.walked[i] = squeeze(sliceAxis(operands.walked[i], 0, t, 1), {0});
    const Values results = tripOf(scan, now);
    std::copy_n(results.begin(), states, now.state.begin());
    for (size_t i = states; i < rows.size(); ++i) rows[i].push_back(unsqueeze(results[i], {0}));
  }
  Values outputs = now.state;
  for (size_t i = states; i < rows.size(); ++i)
    outputs.push_back(rows[i].empty() ? zerosLike(scan.output(i)) : concat(rows[i], 0));
  return outputs;
}

Values replayed(const Node& node) {
  return scan(node.graph(), Dim(node.output(1)) - Dim(node.input(1)), operandsOf(node),
              [&](const ScanOperands& trip) { return tripOf(node, trip); },
              {.hoists = bodyOf(node).options.hoists});
}

Value joinedRows(Value stack, int64_t axis) {
  axis = normalizeAxis(axis, stack.rank() - 1);
  Shape shape = rowType(stack).shape;
  shape[axis] = stack.dim(0) * shape[axis];
  return reshape(moveAxis(stack, 0, axis), shape);
}

Rewriter::Rule intoLoops(Rewriter::Rule rule) {
  return [rule = std::move(rule)](const Node& node) -> Replacement {
    if (!node.is(kScan)) return rule(node);
    const ScanOperands own = tripStandIns(operandsOf(node));
    const Values before = tripOf(node, own);
    Rewriter inner(node.graph(), intoLoops(rule));
    keepAsTheyAre(inner, own.all());
    for (const Dim size : node.dims()) {
      if (!size.isStatic()) keepAsTheyAre(inner, {size.value()});
    }
    const Values after = inner(before);
    if (after == before) return std::nullopt;
    const Values rebuilt = scan(
        node.graph(), tripsOf(node), operandsOf(node),
        [&](const ScanOperands& trip) { return substituted(after, own.all(), trip.all()); },
        bodyOf(node).options);
    return rebuilt == node.outputs() ? Replacement(std::nullopt) : rebuilt;
  };
}

void keepAsTheyAre(Rewriter& rewriter, const Values& values) {
  for (const Value value : values) {
    for (const Value sibling : value.node().outputs()) rewriter.substitute(sibling, sibling);
  }
}

Values substituted(const Values& values, const Values& from, const Values& to) {
  if (from.empty()) return values;
  Rewriter rewriter(from[0].graph());
  const int64_t oldest = std::ranges::min(from, {}, &Value::number).node().id();
  std::ignore = nodesBehind(values, [&](const Node& node) {
    if (node.id() < oldest) keepAsTheyAre(rewriter, {node.output()});
    return node.id() < oldest;
  });
  keepAsTheyAre(rewriter, from);
  for (size_t i = 0; i < from.size(); ++i) rewriter.substitute(from[i], to[i]);
  return rewriter(values);
}

}  // namespace regrad::ops
