#include "onnx/lower/lowerings/repetition.hpp"
#include "onnx/lower/lowerings/trip.hpp"
#include "onnx/lower/without_feed.hpp"

// The branch that the feed takes is traced (see Graph::observer): it becomes ordinary nodes, which
// are fused and differentiated like any others. Loops stay loops.

namespace regrad::onnx {
namespace {

Value identity(const OnnxNode& node) { return node.input(0); }

const GraphProto& branchOf(const OnnxNode& node, bool condition) {
  const GraphProto& body = node.subgraph(condition ? "then_branch" : "else_branch");
  require(std::ssize(body.outputs) == node.outputCount(),
          "it has {} outputs, but its branch has {}", node.outputCount(), body.outputs.size());
  return body;
}

/// Each branch is a loop of one trip or none, so the other computes nothing, not even a NaN.
Values bothBranches(const OnnxNode& node) {
  const Dim taken(cast(node.scalarInput(0), DType::int64));
  const auto branch = [&](bool condition) {
    const Trip trip(node, {}, true, [&](const ScanOperands&) {
      return node.context().lowerOnce(branchOf(node, condition), {}, {});
    });
    return trip.repeated(condition ? taken : 1 - taken, {.hoists = false});
  };
  Values results = branch(true);
  const Values others = branch(false);
  for (size_t i = 0; i < results.size(); ++i) {
    const Value a = results[i];
    const Value b = others[i];
    if (a.rank() != b.rank()) throw Unsteady();
    Shape shape;
    for (int64_t axis = 1; axis < a.rank(); ++axis) {
      const bool isOne = a.dim(axis) == b.dim(axis) ||
                         (!hasNoFeed(node.graph()) && areEqual(a.dim(axis), b.dim(axis)));
      shape.push_back(isOne ? a.dim(axis) : ifEqual(taken, 1, a.dim(axis), b.dim(axis)));
    }
    results[i] = reshape(concat({flatten(a, 0), flatten(b, 0)}, 1), shape);
  }
  return results;
}

Values branch(const OnnxNode& node) {
  const std::optional<bool> taken = decided(node.scalarInput(0));
  return taken ? node.context().lowerBody(branchOf(node, *taken), {}) : bothBranches(node);
}

/// A node with only a trip count ignores what the body says of the condition. One with neither
/// could never end, and obeys its body, as in ONNX Runtime.
Values loop(const OnnxNode& node) {
  require(node.inputs().size() >= 2, "it has {} inputs, but needs 2", node.inputs().size());
  Values state(node.inputs().begin() + 1, node.inputs().end());
  state[0] = state[0] ? node.scalarInput(1) : node.graph().scalar(1, DType::boolean);
  const Dim most = node.input(0) ? elementsOf(node.scalarInput(0))[0] : Repetition::kUnbounded;
  const Values results = repeat(
      node,
      {.most = most, .state = state, .isLoop = true, .obeys = node.input(1) || !node.input(0)});
  return {results.begin() + 1, results.end()};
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
Values walk(const OnnxNode& node, const Values& state, Values walked, const Ints& backward) {
  const Dim steps = walked[0].dim(0);
  for (size_t i = 0; Value & x : walked) {
    require(mayEqual(x.dim(0), steps), "it scans axes of different lengths");
    x = expectShape(x, joined({steps}, subShape(x.shape(), 1, x.rank())), "a scanned input");
    if (backward[i++] != 0) x = reverse(x, 0);
  }
  return repeat(node, {steps, state, walked});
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
