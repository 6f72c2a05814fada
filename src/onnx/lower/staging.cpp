#include "onnx/lower/staging.hpp"

#include "onnx/lower/lowerings/directions.hpp"
#include "onnx/lower/lowerings/foresight.hpp"
#include "ops/scan.hpp"

namespace regrad::onnx {
namespace {

Values chained(Values a, const Values& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// What the subgraphs of a node read from around them, apart from constants and sizes.
Values capturedBy(const OnnxNode& node) {
  Values leaves;
  for (const Value value : node.context().captured(node.proto())) appendLeaves(value, leaves);
  Values captured;
  for (const Value x : leaves) {
    const bool varies =
        isFloat(x.dtype()) ? !x.is(kConstant) : x.node().source() == Node::Source::data;
    if (varies && std::ranges::count(captured, x) == 0) captured.push_back(x);
  }
  return captured;
}

/// The outputs of a subgraph for one trip of `loop`.
Values lowerTrip(const OnnxNode& node, std::string_view attribute, const Values& arguments,
                 const ScanOperands& loop, const ScanOperands& trip) {
  const int64_t start = node.graph().size();
  const Values outputs = node.context().lowerBody(node.subgraph(attribute), arguments);
  // The way back repeats each trip, and would draw other numbers.
  const auto nodes = nodesBehind(outputs, [&](const Node& n) { return n.id() < start; });
  if (std::ranges::any_of(outputs, isContainer) ||
      std::ranges::any_of(nodes, [](const Node* n) { return n->is(kRandom); })) {
    throw NeedsFeed();
  }
  // The sizes of the parameters come from outside, even where they follow from what is captured.
  Values kept = trip.all();
  for (const Value x : trip.all()) {
    for (const Dim size : x.shape()) {
      if (!size.isStatic()) kept.push_back(size.value());
    }
  }
  return substituted(outputs, chained(kept, loop.captured), chained(kept, trip.captured));
}

void requireSteady(const Values& state, std::span<const Value> next) {
  const auto isAlike = [](Value a, Value b) {
    return !isContainer(a) && a.dtype() == b.dtype() && mayEqual(a.shape(), b.shape());
  };
  if (next.size() < state.size() || !std::ranges::equal(state, next.first(state.size()), isAlike)) {
    throw NeedsFeed();
  }
}

/// Each branch is a loop of one trip or none, so the other computes nothing, not even a NaN.
Values branches(const OnnxNode& node) {
  const Dim taken(cast(node.scalarInput(0), DType::int64));
  const ScanOperands operands{.captured = capturedBy(node)};
  const auto branch = [&](std::string_view name, Dim trips) {
    return scan(node.graph(), trips, operands, [&](const ScanOperands& trip) {
      return lowerTrip(node, name, {}, operands, trip);
    });
  };
  Values results = branch("then_branch", taken);
  const Values others = branch("else_branch", 1 - taken);
  require(results.size() == others.size(), "its branches differ in their number of outputs");
  for (size_t i = 0; i < results.size(); ++i) {
    const Value a = results[i];
    const Value b = others[i];
    if (a.rank() != b.rank()) throw NeedsFeed();
    Shape shape;
    for (int64_t axis = 1; axis < a.rank(); ++axis) {
      shape.push_back(ifEqual(taken, 1, a.dim(axis), b.dim(axis)));
    }
    results[i] = reshape(concat({flatten(a, 0), flatten(b, 0)}, 1), shape);
  }
  return results;
}

/// Where a condition decides the number of trips, a loop of its own counts them first.
Values loop(const OnnxNode& node) {
  Graph& graph = node.graph();
  const Value yes = graph.scalar(1, DType::boolean);
  const ScanOperands plain{{node.inputs().begin() + 2, node.inputs().end()}, {}, capturedBy(node)};
  requireSteady(plain.state, plain.state);
  const auto step = [&](Value index, const Values& state, const ScanOperands& trip) {
    const Values outputs =
        lowerTrip(node, "body", tripArguments(node.subgraph("body"), index, chained({yes}, state)),
                  plain, trip);
    requireSteady(state, std::span(outputs).subspan(1));
    return outputs;
  };

  Dim trips = node.input(0) ? maxDim(Dim(node.scalarInput(0)), 0) : Dim(INT64_MAX);
  if (const Value starts = node.input(0) || node.input(1) ? node.scalarInput(1) : yes) {
    bool neverStops = uniformValue(starts) == 1.0;
    const ScanOperands counting{
        chained({starts, graph.scalar(0)}, plain.state), {}, plain.captured};
    const auto count = [&](const ScanOperands& trip) {
      Values next = step(trip.state[1], {trip.state.begin() + 2, trip.state.end()}, trip);
      neverStops &= uniformValue(next[0]) == 1.0;
      next[0] = reshape(next[0], {});
      next.insert(next.begin() + 1, trip.state[1] + 1);
      next.resize(trip.state.size());
      return next;
    };
    const Value counted = scan(graph, trips, counting, count, true)[1];
    if (!neverStops || !node.input(0)) trips = Dim(counted);
  }
  return scan(graph, trips, {plain.state, {iota(graph, trips)}, plain.captured},
              [&](const ScanOperands& trip) {
                const Values outputs = step(trip.walked[0], trip.state, trip);
                return Values(outputs.begin() + 1, outputs.end());
              });
}

Values scanOp(const OnnxNode& node) {
  const auto entry = [&](std::string_view list, size_t i) {
    return node.has(list) ? node.ints(list).at(i) : 0;
  };
  const auto walked = node.inputs().end() - node.integer("num_scan_inputs");
  ScanOperands operands{{node.inputs().begin(), walked}, {}, capturedBy(node)};
  for (size_t i = 0; const Value given : std::span(walked, node.inputs().end())) {
    const Value x = moveAxis(given, entry("scan_input_axes", i), 0);
    operands.walked.push_back(entry("scan_input_directions", i++) != 0 ? reverse(x, 0) : x);
  }
  Values results =
      scan(node.graph(), operands.walked[0].dim(0), operands, [&](const ScanOperands& trip) {
        Values next = lowerTrip(node, "body", chained(trip.state, trip.walked), operands, trip);
        requireSteady(trip.state, next);
        return next;
      });
  for (size_t i = 0; Value & y : std::span(results).subspan(operands.state.size())) {
    if (entry("scan_output_directions", i) != 0) y = reverse(y, 0);
    y = moveAxis(y, 0, entry("scan_output_axes", i++));
  }
  return results;
}

/// A trip of an RNN, GRU or LSTM is the op's own lowering, for a sequence of one step.
class Recurrence {
 public:
  Recurrence(const OnnxNode& node, const Registration& registration)
      : node_(node),
        registration_(registration),
        step_(node.proto()),
        directions_(node.text("direction") == "bidirectional" ? 2 : 1),
        x_(swapLayout(node_, node.input(0))) {
    std::erase_if(step_.attributes, [](const AttributeProto& a) { return a.name == "layout"; });
    step_.inputs.resize(std::max<size_t>(step_.inputs.size(), kFirstState + stateCount()));
  }

  Values run() const {
    return joinDirections(node_, directions_, [&](int64_t d) { return runDirection(d); });
  }

 private:
  static constexpr size_t kRecurrentWeights = 2, kLengths = 4, kFirstState = 5, kPeepholes = 7;

  size_t stateCount() const { return step_.op == "LSTM" ? 2 : 1; }
  /// Taking a part from a concatenation leaves the other direction uncomputed.
  Value ofDirection(Value all, int64_t axis, int64_t d) const {
    const bool joins = directions_ == 2 && all.is(kConcat) && all.node().inputs().size() == 2 &&
                       all.operand(d).dim(axis) == 1;
    return joins ? all.operand(d) : sliceAxis(all, axis, d, 1);
  }

  /// Y, then the last states.
  Values runDirection(int64_t d) const {
    Graph& graph = node_.graph();
    const bool backward = d == 1 || node_.text("direction") == "reverse";
    const auto inOrder = [&](Value x) { return backward ? reverse(x, 0) : x; };
    ScanOperands operands{.walked = {inOrder(x_), inOrder(iota(graph, x_.dim(0)))}};
    const Shape shape = {1, x_.dim(1), node_.input(kRecurrentWeights).dim(2)};
    for (size_t i = 0; i < stateCount(); ++i) {
      const Value given = node_.input(kFirstState + i);
      operands.state.push_back(given ? sliceAxis(swapLayout(node_, given), 0, d, 1)
                                     : full(graph, shape, 0, x_.dtype()));
    }
    Ints places;
    for (size_t i = 1; i < node_.inputs().size(); ++i) {
      if (!node_.input(i) || (i >= kFirstState && i < kPeepholes)) continue;
      places.push_back(i);
      operands.captured.push_back(node_.input(i));
    }
    Values results = scan(graph, x_.dim(0), operands,
                          [&](const ScanOperands& trip) { return takeStep(trip, places, d); });
    results.insert(results.begin(), inOrder(results.back()));
    results.pop_back();
    return results;
  }

  Values takeStep(const ScanOperands& trip, const Ints& places, int64_t d) const {
    Values inputs(step_.inputs.size());
    inputs[0] = unsqueeze(trip.walked[0], {0});
    for (size_t i = 0; i < places.size(); ++i) inputs[places[i]] = trip.captured[i];
    if (Value& lengths = inputs[kLengths]) {
      lengths = cast(trip.walked[1] < cast(lengths, DType::int64), DType::int32);
    }
    for (size_t i = 0; i < stateCount(); ++i) {
      inputs[kFirstState + i] = concat(Values(directions_, trip.state[i]), 0);
    }
    const Values outputs = registration_.lowerPlainly(
        OnnxNode(step_, registration_.signature, inputs, node_.context()));
    Values next;
    for (size_t i = 0; i < stateCount(); ++i) next.push_back(ofDirection(outputs[1 + i], 0, d));
    next.push_back(squeeze(ofDirection(outputs[0], 1, d), {0}));
    return next;
  }

  const OnnxNode& node_;
  const Registration& registration_;
  NodeProto step_;
  int64_t directions_;
  Value x_;
};

}  // namespace

bool recursOverDynamicLength(const OnnxNode& node) {
  const NodeProto& proto = node.proto();
  return (proto.is("RNN") || proto.is("GRU") || proto.is("LSTM")) &&
         !node.input(0).dim(node.flag("layout") ? 1 : 0).isStatic();
}

Values stage(const OnnxNode& node, const Registration& registration) try {
  const NodeProto& proto = node.proto();
  if (proto.is("If")) return branches(node);
  if (proto.is("Loop")) return loop(node);
  if (proto.is("Scan") && node.opset() >= 9) return scanOp(node);
  if (recursOverDynamicLength(node)) return Recurrence(node, registration).run();
  throw NeedsFeed();
} catch (const NeedsFeed&) {
  node.graph().observer.target<WithoutFeed>()->fork =
      node.proto().is("If") ? node.proto().outputs : Names();
  throw;
}

}  // namespace regrad::onnx
