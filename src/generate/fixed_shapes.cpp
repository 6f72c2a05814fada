#include "generate/fixed_shapes.hpp"

#include <unordered_map>

#include "patterns/match.hpp"

namespace regrad::generate {
namespace {

using namespace ops;
using rewrites::withColumns;

/// A scalar that equals each element of `x`, if there is one.
Value scalarOf(Value x) {
  const std::optional<double> number = uniformValue(x);
  return number ? x.graph().scalar(*number, x.dtype()) : Value();
}

/// A window that moves over a table, as a gather.
Value movingSlice(const Node& node, Probes& probes) {
  const auto varies = [&](Dim dim) { return probes.varies(dim); };
  Shape starts = node.dims(0, 2);
  const Shape& sizes = node.shape();
  const int64_t axis = std::ranges::find_if(starts, varies) - starts.begin();
  const Value x = node.input(0);
  if (std::ranges::count_if(node.dims(), varies) != 1 || axis == x.rank() ||
      node.ints("steps")[axis] != 1) {
    return {};
  }
  const Value places = iota(x.graph(), sizes[axis], axis, x.rank()) + starts[axis].value();
  starts[axis] = 0;
  return slice(gather(x, places, axis), starts, sizes, node.ints("steps"));
}

Value withoutGrowingOperand(const Node& node, Probes& probes) {
  if (node.is(kSlice) && !scalarOf(node.input(0))) return movingSlice(node, probes);
  const bool picks = node.is(kGather) || node.is(kSlice) || node.is(kMax) || node.is(kMin);
  const Value each = picks || node.is(kSum) || node.is(kCumSum) ? scalarOf(node.input(0)) : Value();
  if (!each || node.source() == Node::Source::constants) return {};
  if (picks) return broadcast(each, node.shape());
  const Value x = node.input(0);
  if (node.is(kCumSum)) {
    if (node.integer("exclusive") != 0 || node.integer("reversed") != 0) return {};
    const int64_t axis = node.integer("axis");
    const Value counts = iota(x.graph(), x.dim(axis), axis, x.rank()) + 1;
    return broadcast(each * cast(counts, x.dtype()), node.shape());
  }
  Dim terms = 1;
  for (const int64_t axis : node.ints("axes")) terms = terms * x.dim(axis);
  return broadcast(each * numberLike(each, terms), node.shape());
}

/// Rebuilds a tensor from the positions of its columns, for more of them.
class Widener {
 public:
  Widener(Dim capacity, Probes& probes) : capacity_(capacity), probes_(probes) {}

  /// The result stretches to the shape of `x` with more columns. It is absent if that takes an op
  /// that mixes columns.
  Value operator()(Value x) {
    if (const auto found = known_.find(x); found != known_.end()) return found->second;
    const Value wide = widen(x);
    return known_[x] = wide;
  }

 private:
  Value widen(Value x) {
    if (const Value each = scalarOf(x)) return withRank(each, x.rank());
    if (x.rank() == 0 || x.dim(-1) == 1) return x;
    if (!probes_.isTotal(x.dim(-1))) return {};
    const Node& node = x.node();
    if (node.is(kIota)) return iota(x.graph(), capacity_);
    Values inputs;
    const bool keepsColumns = node.op().scalar || node.is(kBroadcast) || node.is(kReshape) ||
                              (node.is(kSlice) && node.ints("steps").back() == 1);
    for (const Value input : keepsColumns ? node.inputs() : Values()) {
      inputs.push_back((*this)(input));
      if (!inputs.back()) return {};
    }
    if (inputs.empty()) return {};
    if (node.op().scalar) return applyLike(node, inputs);
    if (node.is(kBroadcast)) return inputs[0];
    const Value from = node.input(0);
    if (from.rank() == 0 || !probes_.isTotal(from.dim(-1))) return {};
    const Value whole = broadcast(inputs[0], withColumns(from.shape(), capacity_));
    if (node.is(kReshape)) return reshape(whole, withColumns(x.shape(), capacity_));
    return slice(whole, withColumns(node.dims(0, 2), 0), withColumns(x.shape(), capacity_),
                 node.ints("steps"));
  }

  Dim capacity_;
  Probes& probes_;
  std::unordered_map<Value, Value> known_;
};

}  // namespace

Values withoutGrowingOperands(const Values& results, Probes& probes) {
  return Rewriter(results[0].graph(), [&](const Node& node) -> Replacement {
    if (const Value simpler = withoutGrowingOperand(node, probes)) return simpler;
    return std::nullopt;
  })(results);
}

Value withCapacity(Value mask, Dim capacity, Probes& probes) {
  const Shape shape = withColumns(mask.shape(), capacity);
  if (const Value wide = Widener(capacity, probes)(mask))
    return broadcast(wide, withColumns(wide.shape(), capacity));
  return pad(mask, Shape(shape.size(), 0), shape, Ints(shape.size(), 1));
}

Values withGrowingPartsFirst(const Values& results, const Lengths& lengths, Probes& probes) {
  const std::vector<const Node*> nodes = nodesBehind(results);
  const ValueMap<bool> independent = independentOfTokens(nodes, lengths);
  ValueMap<bool> followsGrowth;
  Values handed;
  std::vector<HostResult> types;
  for (const Node* node : nodes) {
    if (independent.of(node->output())) {
      const bool follows =
          std::ranges::any_of(node->inputs(), [&](Value x) { return followsGrowth.of(x); }) ||
          std::ranges::any_of(node->dims(), [&](Dim dim) { return probes.varies(dim); });
      if (node->types().size() == 1) followsGrowth[node->output()] = follows;
      continue;
    }
    for (const Value x : node->inputs()) {
      if (!followsGrowth.of(x) || std::ranges::count(handed, x) > 0) continue;
      handed.push_back(x);
      types.push_back({x.dtype(), {x.shape().begin(), x.shape().end()}});
    }
  }
  if (handed.empty()) return results;

  // A plan is cut at each host call.
  const Values after = hostCall("masks and positions", handed, types,
                                [](const std::vector<Tensor>& all) { return all; });
  Rewriter rewriter(results[0].graph());
  for (const Node* node : nodes) {
    if (!independent.of(node->output())) continue;
    for (const Value output : node->outputs()) rewriter.substitute(output, output);
  }
  for (size_t i = 0; i < handed.size(); ++i) rewriter.substitute(handed[i], after[i]);
  return rewriter(results);
}

}  // namespace regrad::generate
