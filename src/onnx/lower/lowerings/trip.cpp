#include "onnx/lower/lowerings/trip.hpp"

#include "onnx/lower/without_feed.hpp"
#include "ops/derivatives.hpp"

namespace regrad::onnx {
namespace {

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

bool isPlainTensor(Value x) { return !isContainer(x) && x.dtype() != DType::string; }

}  // namespace

std::optional<bool> decided(Value condition) {
  try {
    return requireConstant(condition).item<bool>();
  } catch (const NeedsFeed&) {
    if (!condition.graph().observer) throw;  // the first feed is yet to come
    return std::nullopt;
  }
}

bool areEqual(Dim a, Dim b) {
  if (a == b || !mayEqual(a, b)) return a == b;
  Graph& graph = (a.isStatic() ? b : a).value().graph();
  return requireConstant(equal(graph.scalar(a), graph.scalar(b))).item<bool>();
}

Trip::Trip(const OnnxNode& node, ScanOperands operands, bool trustsShapes,
           FunctionRef<Values(const ScanOperands&)> lower)
    : node_(node), start_(node.graph().size()), operands_(std::move(operands)) {
  if (!std::ranges::all_of(operands_.all(), isPlainTensor)) throw Unsteady();
  parameters_ = tripStandIns(operands_);

  // A feed says nothing of the stand-ins.
  Graph& graph = node.graph();
  struct Restore {
    Graph& graph;
    decltype(Graph::observer) outer;
    ~Restore() {
      if (outer) graph.observer = std::move(outer);
    }
  } restore{graph, hasNoFeed(graph) ? nullptr : graph.observer};
  if (restore.outer) {
    graph.observer = [&](Value value, const Values& context) {
      if (varies(value)) throw Unsteady();
      return restore.outer(value, std::ranges::any_of(context, [&](Value x) { return varies(x); })
                                      ? Values()
                                      : context);
    };
  }
  results_ = lower(parameters_);
  requireSteady(trustsShapes);
}

bool Trip::varies(Value value) const {
  const auto nodes = nodesBehind({value}, [&](const Node& node) { return node.id() < start_; });
  return std::ranges::any_of(nodes, [](const Node* node) {
    return node->is(kInput) && InputKey::of(*node).kind == InputKey::Kind::parameter;
  });
}

void Trip::requireSteady(bool trustsShapes) const {
  const Values& state = parameters_.state;
  bool isSteady = std::ranges::all_of(results_, isPlainTensor);
  for (size_t i = 0; isSteady && i < results_.size(); ++i) {
    const Shape& shape = results_[i].shape();
    if (i < state.size()) {
      isSteady = state[i].dtype() == results_[i].dtype() && mayEqual(state[i].shape(), shape) &&
                 (trustsShapes || std::ranges::equal(state[i].shape(), shape, areEqual));
    } else {
      isSteady =
          trustsShapes || std::ranges::none_of(shape, [&](Dim dim) { return varies(dim.value()); });
    }
  }
  // A derivative for a tensor from outside would miss the ways that lie outside too.
  const auto isOutside = [&](Value x) { return x.is(kTag) && !varies(x); };
  for (const Node* node : nodesBehind(results_, [&](const Node& n) { return n.id() < start_; }))
    isSteady &= !isRequest(*node) || std::ranges::none_of(node->inputs(), isOutside);
  if (!isSteady) throw Unsteady();
}

Values Trip::repeated(Dim trips, ScanOptions options) const {
  ScanOperands operands = operands_;
  if (!options.hoists) operands.captured = capturedBy(node_);
  const auto trip = [&](const ScanOperands& own) {
    // The sizes of the parameters come from outside, even where they follow from what is captured.
    Values sizes;
    for (const Value x : own.all()) {
      for (const Dim size : x.shape()) {
        if (!size.isStatic()) sizes.push_back(size.value());
      }
    }
    const Values from =
        ScanOperands{parameters_.state, parameters_.walked, operands.captured}.all();
    return substituted(results_, ScanOperands{sizes, from}.all(),
                       ScanOperands{sizes, own.all()}.all());
  };
  return scan(node_.graph(), trips, operands, trip, options);
}

}  // namespace regrad::onnx
