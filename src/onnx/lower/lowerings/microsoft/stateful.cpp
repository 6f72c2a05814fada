#include "onnx/format/compose.hpp"
#include "onnx/lower/lowerings/activations.hpp"
#include "onnx/lower/lowerings/reuse.hpp"

// The layers of hybrid language models, which carry a state of fixed size, and their gates.

namespace regrad::onnx {
namespace {

/// With "state_window", a state comes as the last of that many, and goes out likewise.
Value latest(const OnnxNode& node, Value past) {
  const int64_t window = node.integer("state_window");
  require(window >= 0 && window <= 8, "state_window must be 0 to 8, not {}", window);
  return past && window > 0 ? squeeze(sliceAxis(past, 0, window - 1, 1), {0}) : past;
}

/// The last of the `states` after each token, with zeros before them where they are too few.
Value windowOfStates(const OnnxNode& node, Value states) {
  Shape shape = states.shape(), starts(states.rank(), 0);
  shape[0] = node.integer("state_window");
  const Dim count = minDim(states.dim(0), shape[0]);
  starts[0] = shape[0] - count;
  return pad(sliceAxis(states, 0, states.dim(0) - count, count), starts, shape,
             Ints(states.rank(), 1));
}

/// [batch, length, heads x width], where each head of `x` has become a run of equal ones.
Value withHeads(Value x, Dim heads, Dim width) {
  requireRank("an input", x, 3, 3);
  const Dim own = floorDiv(x.dim(2), width);
  const Value apart = reshape(x, {x.dim(0), x.dim(1), own, 1, width});
  return reshape(broadcast(apart, {x.dim(0), x.dim(1), own, floorDiv(heads, own), width}),
                 {x.dim(0), x.dim(1), heads * width});
}

/// ONNX's LinearAttention, where queries and keys may also have fewer heads than the state.
Values attendLinearly(const OnnxNode& node, Values inputs, int64_t queryHeads, int64_t heads) {
  require(queryHeads > 0 && heads > 0, "the numbers of heads must be positive");
  const Dim width = floorDiv(inputs[0].dim(-1), queryHeads);
  queryHeads = std::max(queryHeads, heads);
  inputs[0] = withHeads(inputs[0], queryHeads, width);
  inputs[1] = withHeads(inputs[1], heads, width);
  const AttributeList attributes =
      kept(node, {"scale", "update_rule"},
           {attributeOf("q_num_heads", queryHeads), attributeOf("kv_num_heads", heads)});
  return lowerStandard(node, "LinearAttention", inputs, attributes,
                       node.flag("state_window") ? 3 : 2, 27);
}

Values linearAttention(const OnnxNode& node) {
  Values inputs = node.inputs();
  inputs.resize(6);
  inputs[3] = latest(node, inputs[3]);
  Values results =
      attendLinearly(node, inputs, node.integer("q_num_heads"), node.integer("kv_num_heads"));
  if (!node.flag("state_window")) return results;
  return {results[0], windowOfStates(node, moveAxis(results[2], 1, 0))};
}

/// The logarithm of the decay, [batch, length, heads, 1 or the width of a key].
Value decayOf(const OnnxNode& node, Value given) {
  const int gate = node.choice("gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"});
  if (gate == 0) return given;
  require(node.input(7) && node.input(8), "gate_activation needs a_log and dt_bias");
  const auto perHead = [&](size_t i) {
    const Value x = cast(node.input(i), given.dtype());
    return reshape(x, {given.dim(2), quotient(x.shape(), {given.dim(2)})});
  };
  const Value x = given + perHead(8), rate = exp(perHead(7));
  return gate <= 2 ? -rate * softplus(x) : node.real("gate_lower_bound", -5) * sigmoid(rate * x);
}

Values gatedDeltaNet(const OnnxNode& node) {
  require(!node.input(3) && !node.flag("state_update_capacity"),
          "cu_seqlens and state_update_capacity, which serve paged attention, are not supported");
  require(node.input(1) && node.input(2), "packed queries, keys and values are not supported");
  const Value v = node.input(2), past = node.input(6);
  requireRank("the value", v, 3, 4);
  require(v.rank() == 4 || past, "tokens on one axis need an initial_state");
  const Dim batch = v.rank() == 4 ? v.dim(0) : past.dim(0);
  const Shape tokens = {batch, v.rank() == 4 ? v.dim(1) : floorDiv(v.dim(0), batch)};
  const DType wide = widened(v).dtype();
  const auto byHeads = [&](Value x) {
    const Shape rest = subShape(x.shape(), std::min(x.rank(), v.rank() - 1), x.rank());
    return reshape(cast(x, wide), joined(tokens, {x.dim(v.rank() - 2), countOf(rest)}));
  };
  const auto together = [&](Value x) { return reshape(x, joined(tokens, {x.dim(2) * x.dim(3)})); };
  Values inputs(6);
  for (size_t i = 0; i < 3; ++i) {
    const Value x = byHeads(node.input(i));
    const bool isUnit = i < 2 && node.flag("qk_l2_norm");
    inputs[i] = together(isUnit ? x / sqrt(sum(square(x), {3}) + 1e-12) : x);
  }
  if (past) inputs[3] = transposeMatrix(cast(past, wide));
  if (node.input(4)) inputs[4] = together(decayOf(node, byHeads(node.input(4))));
  if (node.input(5)) {
    const Value beta = together(byHeads(node.input(5)));
    inputs[5] = node.choice("beta_activation", {"none", "sigmoid"}) == 1 ? sigmoid(beta) : beta;
  }
  const Values results = attendLinearly(node, inputs, node.input(0).dim(-2).get(), v.dim(-2).get());
  return {cast(reshape(results[0], v.shape()), v.dtype()), transposeMatrix(results[1])};
}

Values causalConvWithState(const OnnxNode& node) {
  require(node.integer("ndim", 1) == 1, "only an ndim of 1 is supported");
  const Value given = node.input(0);
  requireRank("the input", given, 3);
  const bool isLast = node.flag("channels_last");
  const Shape channels = subShape(given.shape(), 2, given.rank());
  const auto toFirst = [&](Value x) {
    return x && isLast ? transposeMatrix(reshape(x, {x.dim(0), x.dim(1), countOf(channels)})) : x;
  };
  const auto back = [&](Value x) {
    if (!isLast) return x;
    x = transposeMatrix(x);
    return reshape(x, joined(subShape(x.shape(), 0, x.rank() - 1), channels));
  };
  const Value x = toFirst(given), past = toFirst(latest(node, node.input(3)));
  const Values results =
      lowerStandard(node, "CausalConvWithState", {x, node.input(1), node.input(2), past},
                    kept(node, {"activation", "dilation"}), 2, 29);
  if (!node.flag("state_window")) return {back(results[0]), back(results[1])};
  const Value all = concat({past ? past : zerosLike(results[1]), x}, 2);
  const Value places =
      iota(node.graph(), x.dim(2), 0, 2) + iota(node.graph(), results[1].dim(2), 1, 2) + 1;
  return {back(results[0]), back(windowOfStates(node, moveAxis(take(all, places, 2), 2, 0)))};
}

Values linearAttentionGate(const OnnxNode& node) {
  const Value a = widened(node.input(0)), b = node.input(3);
  const auto perHead = [&](size_t i, std::string_view what) {
    return cast(requireShape(what, node.input(i), {a.dim(-1)}), a.dtype());
  };
  const Value decay = perHead(2, "decay_scale") * softplus(a + perHead(1, "dt_bias"));
  return {cast(decay, node.input(0).dtype()), b ? sigmoid(b) : b};
}

Value gatedRmsNorm(const OnnxNode& node) {
  const Value x = node.input(0), scale = node.input(1);
  requireRank("the scale", scale, 1, 1);
  const Value groups = reshape(widened(x), {quotient(x.shape(), scale.shape()), scale.dim(0)});
  const Value y = normalize(groups, node.real("epsilon", 1e-5F), false) * widened(scale);
  const Value gate = widened(requireShape("the gate", node.input(2), x.shape()));
  const bool isSigmoid = node.choice("activation", {"silu", "swish", "sigmoid"}) == 2;
  return cast(reshape(y, x.shape()) * (isSigmoid ? sigmoid(gate) : silu(gate)), x.dtype());
}

Value gatedAdd(const OnnxNode& node) {
  const Value x = node.input(0), weight = node.input(3);
  const Value gate = weight ? sigmoid(matmul(node.input(2), weight)) : node.input(2);
  requireBroadcastsTo("the gate", gate, x.shape());
  return x + requireShape("Y", node.input(1), x.shape()) * gate;
}

constexpr Op kOps[] = {
    {"com.microsoft.LinearAttention", 1, linearAttention,
     "T T T S? T? T? -> 2 | T: floats bf16 | S: floats bf16",
     "q_num_heads:int! kv_num_heads:int! scale:float update_rule:string chunk_size:int "
     "state_window:int"},
    {"com.microsoft.GatedDeltaNet", 1, gatedDeltaNet,
     "T T? T? int32? G? G? floats? floats? floats? int32? int32? -> 3 | T: floats bf16 | G: floats "
     "bf16",
     "scale:float update_rule:string chunk_size:int qk_l2_norm:int gate_activation:string "
     "gate_lower_bound:float beta_activation:string state_update_capacity:int"},
    {"com.microsoft.CausalConvWithState", 1, causalConvWithState, "T T T? T? -> 2 | T: floats bf16",
     "activation:string dilation:int ndim:int channels_last:int state_window:int"},
    {"com.microsoft.LinearAttentionGate", 1, linearAttentionGate,
     "T floats floats T? -> 2 | T: floats bf16"},
    {"com.microsoft.GatedRMSNorm", 1, gatedRmsNorm, "T T T | T: floats bf16",
     "epsilon:float activation:string"},
    {"com.microsoft.GatedAdd", 1, gatedAdd, "T T T T? | T: floats bf16"},
};

}  // namespace

OpTable microsoftStatefulOps() { return kOps; }

}  // namespace regrad::onnx
