#include "ir/rewriter.hpp"
#include "onnx/lower/limits.hpp"
#include "onnx/lower/lowerings/foresight.hpp"

// Control flow is traced: the branch that is taken and each trip of a loop become ordinary nodes,
// and so are fused and differentiated like any others. Conditions and trip counts that depend on
// the feed are observed (see Graph::observer).

namespace regrad::onnx {
namespace {

void requireFewTrips(int64_t count) {
  require(count <= kMostUnrolled, "it runs for more than {} trips", kMostUnrolled);
}

Value identity(const OnnxNode& node) { return node.input(0); }

Values branch(const OnnxNode& node) {
  const bool taken = requireConstant(node.scalarInput(0)).item<bool>();
  const GraphProto& body = node.subgraph(taken ? "then_branch" : "else_branch");
  require(std::ssize(body.outputs) == node.outputCount(),
          "it has {} outputs, but its branch has {}", node.outputCount(), body.outputs.size());
  return node.context().lowerBody(body, {});
}

/// The trips through a body whose outputs are the next state, and then what is collected.
class Trips {
 public:
  Trips(const OnnxNode& node, Values initial)
      : state(std::move(initial)), node_(node), body_(node.subgraph("body")) {
    require(body_.outputs.size() >= state.size(), "its body has {} outputs, but must carry {}",
            body_.outputs.size(), state.size());
    collected_.resize(body_.outputs.size() - state.size());
  }

  void take(const Values& arguments) {
    requireFewTrips(++count_);
    const Values outputs = node_.context().lowerBody(body_, arguments);
    std::copy_n(outputs.begin(), state.size(), state.begin());
    for (size_t i = 0; i < collected_.size(); ++i) {
      const Value output = outputs[state.size() + i];
      require(!isContainer(output), "it can collect only tensors");
      collected_[i].push_back(unsqueeze(output, {0}));
    }
  }

  /// Each collected output, with the trips along its first axis. With no trips, the types come from
  /// a trip on `sample` that is then thrown away, or else from the body's declarations.
  Values stacked(const Values& sample) const {
    Values results;
    if (count_ > 0) {
      for (const Values& parts : collected_) results.push_back(concat(parts, 0));
      return results;
    }
    for (const Type& type : collected_.empty() ? Types() : collectedTypes(sample)) {
      results.push_back(full(node_.graph(), joined({0}, type.shape), 0, type.dtype));
    }
    return results;
  }

  Values state;

 private:
  Types collectedTypes(const Values& sample) const {
    Types types;
    try {
      const Values outputs = node_.context().lowerBody(body_, sample);
      for (const Value output : std::span(outputs).last(collected_.size()))
        types.push_back(output.type());
    } catch (const Error&) {
      for (const ValueInfo& output : std::span(body_.outputs).last(collected_.size())) {
        Type& type = types.emplace_back(Type{output.dtype, {}});
        for (const Axis& axis : output.shape) {
          type.shape.push_back(std::holds_alternative<int64_t>(axis) ? std::get<int64_t>(axis) : 0);
        }
      }
    }
    return types;
  }

  const OnnxNode& node_;
  const GraphProto& body_;
  std::vector<Values> collected_;
  int64_t count_ = 0;
};

Values plus(Values a, const Values& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// The condition is carried as the first state. A node with only a trip count ignores what the body
/// says of it. One with neither could never end, and obeys its body, as in ONNX Runtime.
Values loop(const OnnxNode& node) {
  require(node.inputs().size() >= 2, "it has {} inputs, but needs 2", node.inputs().size());
  Graph& graph = node.graph();
  const GraphProto& body = node.subgraph("body");
  const int64_t most = node.input(0) ? intsOf(node.scalarInput(0))[0] : INT64_MAX;
  const bool onlyCounts = node.input(0) && !node.input(1);
  if (onlyCounts) requireFewTrips(most);
  Values initial(node.inputs().begin() + 1, node.inputs().end());
  if (!initial[0]) initial[0] = graph.scalar(1, DType::boolean);
  Trips trips(node, initial);
  const Values captured = node.context().captured(node.proto());
  const auto goesOn = [&] {
    return requireConstant(reshape(trips.state[0], {}), plus(trips.state, captured)).item<bool>();
  };
  for (int64_t trip = 0; trip < most && (onlyCounts || goesOn()); ++trip) {
    // Once shapes have settled, and again when the trace is too long to be of use to other feeds.
    constexpr int64_t kSoon = 2, kLate = 4096;
    if (most > kMostUnrolled && (trip == kSoon || trip == kLate) &&
        outlasts(node, trips.state, trip, kMostUnrolled, trip == kLate)) {
      requireFewTrips(most);
    }
    trips.take(tripArguments(body, graph.scalar(trip), trips.state));
  }
  const Values stacked = trips.stacked(tripArguments(body, graph.scalar(0), initial));
  return plus({trips.state.begin() + 1, trips.state.end()}, stacked);
}

/// An attribute with a number for each of `count` tensors, 0 by default.
Ints perTensor(const OnnxNode& node, std::string_view name, size_t count) {
  Ints list = node.ints(name, Ints(count, 0));
  require(list.size() == count, "'{}' must have {} numbers, not {}", name, count, list.size());
  return list;
}

/// Splits the operands of a Scan into the state and the tensors to walk along.
std::pair<Values, Values> splitOperands(const OnnxNode& node, const Values& operands) {
  const int64_t count = node.integer("num_scan_inputs");
  require(count >= 1 && count <= std::ssize(operands), "num_scan_inputs is {}, for {} inputs",
          count, operands.size());
  return {{operands.begin(), operands.end() - count}, {operands.end() - count, operands.end()}};
}

/// The last state, then what is collected. Both that and `walked` have time as their first axis.
Values walk(const OnnxNode& node, const Values& state, const Values& walked, const Ints& backward) {
  const int64_t steps = walked[0].dim(0).get();
  requireFewTrips(steps);
  Values sample;
  for (const Value x : walked) {
    require(x.dim(0).get() == steps, "it scans axes of different lengths");
    sample.push_back(full(node.graph(), subShape(x.shape(), 1, x.rank()), 0, x.dtype()));
  }
  Trips trips(node, state);
  for (int64_t t = 0; t < steps; ++t) {
    Values arguments = trips.state;
    for (size_t i = 0; i < walked.size(); ++i) {
      arguments.push_back(
          squeeze(sliceAxis(walked[i], 0, backward[i] != 0 ? steps - 1 - t : t, 1), {0}));
    }
    trips.take(arguments);
  }
  return plus(trips.state, trips.stacked(plus(state, sample)));
}

Values scan(const OnnxNode& node) {
  auto [state, walked] = splitOperands(node, node.inputs());
  const Ints inputAxes = perTensor(node, "scan_input_axes", walked.size());
  for (size_t i = 0; i < walked.size(); ++i) walked[i] = moveAxis(walked[i], inputAxes[i], 0);
  Values results =
      walk(node, state, walked, perTensor(node, "scan_input_directions", walked.size()));

  const std::span collected = std::span(results).subspan(state.size());
  const Ints axes = perTensor(node, "scan_output_axes", collected.size());
  const Ints prepends = perTensor(node, "scan_output_directions", collected.size());
  for (size_t i = 0; i < collected.size(); ++i) {
    collected[i] = moveAxis(prepends[i] != 0 ? reverse(collected[i], 0) : collected[i], 0, axes[i]);
  }
  return results;
}

/// In opset 8 every operand has a batch axis first, and each member of the batch has a length.
Values batchedScan(const OnnxNode& node) {
  const Values operands(node.inputs().begin() + 1, node.inputs().end());
  const Value first = splitOperands(node, operands).second[0];
  requireRank("a scanned input", first, 2);
  const int64_t batch = first.dim(0).get();
  const Ints lengths = node.input(0) ? intsOf(node.input(0)) : Ints(batch, first.dim(1).get());
  require(batch > 0 && std::ssize(lengths) == batch, "it has {} lengths for a batch of {}",
          lengths.size(), batch);
  std::vector<Values> parts;
  for (int64_t member = 0; member < batch; ++member) {
    Values own;
    for (const Value x : operands) own.push_back(squeeze(sliceAxis(x, 0, member, 1), {0}));
    auto [state, walked] = splitOperands(node, own);
    for (Value& x : walked) x = sliceAxis(x, 0, 0, lengths[member]);
    const Values results = walk(node, state, walked, perTensor(node, "directions", walked.size()));
    parts.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      Shape whole = results[i].shape();
      if (i >= state.size()) whole[0] = first.dim(1);
      const Value padded = pad(results[i], Shape(whole.size(), 0), whole, Ints(whole.size(), 1));
      parts[i].push_back(unsqueeze(padded, {0}));
    }
  }
  Values results;
  for (const Values& members : parts) results.push_back(concat(members, 0));
  return results;
}

constexpr Op kOps[] = {
    {"Identity", 1, identity, "any"},
    {"If", 1, branch, "bool -> *", "then_branch:graph! else_branch:graph!"},
    {"Loop", 1, loop, "int64? bool? any* -> *", "body:graph!"},
    {"Scan",
     {8, 9},
     batchedScan,
     "int64? tensors* -> * | tensors: all string",
     "body:graph! num_scan_inputs:int! directions:ints"},
    {"Scan", 9, scan, "tensors* -> * | tensors: all string bf16@16 narrow@19",
     "body:graph! num_scan_inputs:int! scan_input_axes:ints scan_input_directions:ints "
     "scan_output_axes:ints scan_output_directions:ints"},
};

}  // namespace

OpTable controlOps() { return kOps; }

}  // namespace regrad::onnx
