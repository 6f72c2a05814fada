#include "ops/recurrence.hpp"

#include "ops/ops.hpp"
#include "ops/scan.hpp"

namespace regrad::ops {
namespace {

enum Forward { kProjected, kWeights, kBias, kFirstH, kFirstC };
enum Backward { kDh, kDinner, kDgates, kGradWeights, kGates, kInner, kMemory, kFirstMemory };

Value at(Value sequence, Dim t) { return squeeze(sliceAxis(sequence, 0, t, 1), {0}); }

/// The equal parts of the last axis.
Values partsOf(Value all, int64_t count) {
  const Dim size = floorDiv(all.dim(-1), count);
  Values parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(sliceAxis(all, -1, size * i, size));
  return parts;
}

/// A scan over time, from its end if `reversed`.
Values overTime(bool reversed, const Values& state, Values sequences,
                FunctionRef<Values(const ScanOperands&)> step) {
  const auto inOrder = [&](Value x) { return reversed ? reverse(x, 0) : x; };
  for (Value& x : sequences) x = inOrder(x);
  Values results = scan(state[0].graph(), sequences[0].dim(0), {state, sequences}, step);
  for (Value& y : std::span(results).subspan(state.size())) y = inOrder(y);
  return results;
}

/// The state that each step starts from.
Value before(Value sequence, Value first, bool reversed) {
  const Value others = sliceAxis(sequence, 0, reversed ? 1 : 0, sequence.dim(0) - 1);
  first = unsqueeze(first, {0});
  return reversed ? concat({others, first}, 0) : concat({first, others}, 0);
}

Values expand(const Node& node) {
  const Value weights = transposeMatrix(node.input(kWeights));
  const Value bias = node.input(kBias);
  const Value projected = node.input(kProjected) + sliceAxis(bias, 0, 0, weights.dim(1));
  const auto lstm = [&](const ScanOperands& now) -> Values {
    const Values z = partsOf(now.walked[0] + matmul(now.state[0], weights), 4);
    const Value in = sigmoid(z[0]), out = sigmoid(z[1]), forget = sigmoid(z[2]), fresh = tanh(z[3]);
    const Value c = forget * now.state[1] + in * fresh;
    const Value h = out * tanh(c);
    return {h, c, h, c, concat({in, out, forget, fresh}, -1)};
  };
  const auto gru = [&](const ScanOperands& now) -> Values {
    const Values x = partsOf(now.walked[0], 3), z = partsOf(matmul(now.state[0], weights), 3);
    const Value update = sigmoid(x[0] + z[0]), reset = sigmoid(x[1] + z[1]);
    const Value inner = z[2] + partsOf(bias, 4)[3];
    const Value fresh = tanh(x[2] + reset * inner);
    const Value h = fresh + update * (now.state[0] - fresh);
    return {h, h, inner, concat({update, reset, fresh}, -1)};
  };
  const Values state(node.inputs().begin() + kFirstH, node.inputs().end());
  const Values results =
      overTime(node.integer("reversed") != 0, state, {projected},
               [&](const ScanOperands& now) { return isLstm(node) ? lstm(now) : gru(now); });
  return {results.begin() + std::ssize(state), results.end()};
}

// The gates and the memory are results of the forward op, not constants, and their own gradients
// come in here. That makes derivatives of any order right.
Values expandGrad(const Node& node) {
  const bool reversed = node.integer("reversed") != 0;
  const Value weights = node.input(kGradWeights);
  const Value memories = before(node.input(kMemory), node.input(kFirstMemory), reversed);
  const int64_t count = isLstm(node) ? 4 : 3;
  const auto slope = [](Value gate) { return gate * (1 - gate); };
  const auto step = [&](const ScanOperands& now) -> Values {
    // The state is the gradient along the memory, and that through the weights.
    const Value direct = now.state[0];
    const Values gate = partsOf(now.walked[0], count), dgate = partsOf(now.walked[1], count);
    const Value inner = now.walked[2], dinner = now.walked[3], memory = now.walked[4];
    Value dh = now.walked[5] + now.state[1];
    if (isLstm(node)) {
      const Value dc = direct + dinner + dh * gate[1] * (1 - square(tanh(inner)));
      const Value dz = concat({(dgate[0] + dc * gate[3]) * slope(gate[0]),
                               (dgate[1] + dh * tanh(inner)) * slope(gate[1]),
                               (dgate[2] + dc * memory) * slope(gate[2]),
                               (dgate[3] + dc * gate[0]) * (1 - square(gate[3]))},
                              -1);
      return {dc * gate[2], matmul(dz, weights), dz};
    }
    dh = dh + direct;
    const Value dfresh = (dgate[2] + dh * (1 - gate[0])) * (1 - square(gate[2]));
    const Value dupdate = (dgate[0] + dh * (memory - gate[2])) * slope(gate[0]);
    const Value dreset = (dgate[1] + dfresh * inner) * slope(gate[1]);
    const Value dproduct = concat({dupdate, dreset, dinner + dfresh * gate[1]}, -1);
    return {dh * gate[0], matmul(dproduct, weights), concat({dupdate, dreset, dfresh}, -1),
            dproduct};
  };
  const Value zeros = zerosLike(node.input(kFirstMemory));
  const Values all = overTime(!reversed, {zeros, zeros},
                              {node.input(kGates), node.input(kDgates), node.input(kInner),
                               node.input(kDinner), memories, node.input(kDh)},
                              step);
  return isLstm(node) ? Values{all[2], all[0]} : Values{all[2], all[0], all[3]};
}

Values gradient(const Node& node, const Values& g) {
  const bool lstm = isLstm(node), reversed = node.integer("reversed") != 0;
  const Value h = node.output(0), inner = node.output(1), weights = node.input(kWeights);
  const auto given = [&](int i) { return g[i] ? g[i] : zerosLike(node.output(i)); };
  const Values back = node.graph().add(kRecurrenceGrad,
                                       {given(0), given(1), given(2), weights, node.output(2),
                                        inner, lstm ? inner : h, node.inputs().back()},
                                       node.attributes());
  const Value dproduct = back[lstm ? 0 : 2];
  const Value dweights = make(
      kMatmul,
      {transposeMatrix(flatten(dproduct, 2)), flatten(before(h, node.input(kFirstH), reversed), 2)},
      node.has(kMayRound) ? Attributes{{kMayRound, int64_t{1}}} : Attributes{});
  const Value dh = matmul(at(dproduct, reversed ? h.dim(0) - 1 : 0), weights);
  const auto overRows = [](Value x) { return squeeze(sum(x, {0, 1}), {0, 1}); };
  if (lstm) return {back[0], dweights, overRows(back[0]), dh, back[1]};
  const Value dbias = concat({overRows(back[0]), overRows(partsOf(dproduct, 3)[2])}, 0);
  return {back[0], dweights, dbias, dh + back[1]};
}

Types infer(const Node& node) {
  const Value projected = node.input(kProjected), h = node.input(kFirstH);
  const Type states{h.dtype(), {projected.dim(0), projected.dim(1), h.dim(1)}};
  const Dim hidden = h.dim(1), width = hidden * node.integer("gates");
  if (!mayEqual(projected.shape(), {projected.dim(0), h.dim(0), width}) ||
      !mayEqual(node.input(kWeights).shape(), {width, hidden}) ||
      !mayEqual(node.input(kBias).shape(), {hidden * 4}) ||
      !mayEqual(node.inputs().back().shape(), h.shape())) {
    fail(
        "inputs projected to {}, recurrent weights {}, a bias {} and a state {} do not go together",
        toString(projected.shape()), toString(node.input(kWeights).shape()),
        toString(node.input(kBias).shape()), toString(node.inputs().back().shape()));
  }
  return {states, states, projected.type()};
}

Types inferGrad(const Node& node) {
  Types types = {node.input(kGates).type(), node.input(kFirstMemory).type()};
  if (!isLstm(node)) types.push_back(types[0]);
  return types;
}

}  // namespace

const Primitive kRecurrence = {
    .name = "recurrence",
    .infer = infer,
    .expand = expand,
    .gradient = {"RecurrenceGradOp", gradient},
};

const Primitive kRecurrenceGrad = {
    .name = "recurrence_grad", .infer = inferGrad, .expand = expandGrad};

Sequences recurrence(Value projected, Value weights, Value bias, Value h, Value c, bool reversed) {
  Values inputs = {projected, weights, bias, h};
  if (c) inputs.push_back(c);
  const Values results = h.graph().add(
      kRecurrence, inputs, {{"reversed", int64_t{reversed}}, {"gates", int64_t{c ? 4 : 3}}});
  return {results[0], c ? results[1] : Value()};
}

bool isLstm(const Node& node) { return node.integer("gates") == 4; }

}  // namespace regrad::ops
