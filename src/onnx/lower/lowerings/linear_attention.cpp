#include "onnx/lower/lowerings/attention.hpp"
#include "ops/scan.hpp"

// The layers of sequence models that carry a state of fixed size from one call to the next.

namespace regrad::onnx {
namespace {

/// Each head of `x` as a run of `count` equal ones.
Value repeated(Value x, int64_t count) {
  const Value copies =
      broadcast(unsqueeze(x, {2}), {x.dim(0), x.dim(1), count, x.dim(2), x.dim(3)});
  return reshape(copies, {x.dim(0), x.dim(1) * count, x.dim(2), x.dim(3)});
}

/// The inputs of LinearAttention as [batch, heads, length, width]. All but `q` have a head for each
/// matrix of the state.
struct Tokens {
  explicit Tokens(const OnnxNode& node) {
    const int rule = node.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
    require((rule < 2) == static_cast<bool>(node.input(4)),
            "decay goes with the gated rules alone");
    require((rule % 2 == 0) == static_cast<bool>(node.input(5)),
            "beta goes with the delta rules alone");
    const int64_t keyHeads = node.integer("kv_num_heads");
    const int64_t heads = node.integer("v_num_heads") != 0 ? node.integer("v_num_heads") : keyHeads;
    q = splitHeads(widened(node.input(0)), node.integer("q_num_heads"));
    k = splitHeads(widened(node.input(1)), keyHeads);
    v = splitHeads(widened(node.input(2)), heads);
    require(heads % keyHeads == 0 && (heads == keyHeads || q.dim(1) == keyHeads),
            "v_num_heads must be a multiple of kv_num_heads, and that equal to q_num_heads");
    q = repeated(q, heads / keyHeads);
    k = expectShape(repeated(k, heads / keyHeads), {q.dim(0), heads, q.dim(2), q.dim(3)},
                    "the key, by heads,");
    v = expectShape(v, {q.dim(0), heads, q.dim(2), v.dim(3)}, "the value, by heads,");
    if (node.input(4)) {
      decay = exp(splitHeads(widened(node.input(4)), heads));
      requireBroadcastsTo("the decay, by heads,", decay, k.shape());
      decay = expectShape(decay, {q.dim(0), heads, q.dim(2), decay.dim(3)}, "the decay, by heads,");
    }
    if (node.input(5)) {
      requireRank("beta", node.input(5), 3, 3);
      const Value given = unsqueeze(transposeMatrix(widened(node.input(5))), {3});
      beta = broadcast(given, {q.dim(0), heads, q.dim(2), 1});
    }
  }

  Value q, k, v, decay, beta;
};

/// For each token: S = decay S; v = beta (v - k S); S = S + k^T v; and the result is q S.
Values linearAttention(const OnnxNode& node) {
  const Tokens in(node);
  const Value past = node.input(3);
  const Shape shape = {in.v.dim(0), in.v.dim(1), in.k.dim(3), in.v.dim(3)};
  ScanOperands operands{{past ? cast(expectShape(past, shape, "past_state"), in.v.dtype())
                              : full(node.graph(), shape, 0, in.v.dtype())}};
  for (const Value x : {in.q, in.k, in.v, in.decay, in.beta}) {
    if (x) operands.walked.push_back(unsqueeze(moveAxis(x, 2, 0), {3}));
  }
  const Values all = scan(node.graph(), in.q.dim(2), operands, [&](const ScanOperands& now) {
    const Value q = now.walked[0], k = now.walked[1], v = now.walked[2];
    Value state = in.decay ? now.state[0] * transposeMatrix(now.walked[3]) : now.state[0];
    state = state + transposeMatrix(k) * (in.beta ? now.walked.back() * (v - matmul(k, state)) : v);
    return Values{state, scoresOf(q, transposeMatrix(state), node.real("scale")), state};
  });
  const DType stateType = (past ? past : node.input(0)).dtype();
  return {cast(joinHeads(joinedRows(all[1], 2)), node.input(0).dtype()), cast(all[0], stateType),
          cast(moveAxis(all[2], 0, 1), stateType)};
}

Values causalConvWithState(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 3, 3);
  requireRank("the weights", node.input(1), 3, 3);
  const int64_t taps = node.input(1).dim(2).get();
  const int64_t dilation = node.integer("dilation", 1);
  require(taps >= 1 && dilation >= 1, "the kernel's size and the dilation must be positive");
  const Value w = widened(expectShape(node.input(1), {x.dim(1), 1, taps}, "the weights"));
  const Shape history = {x.dim(0), x.dim(1), Dim(taps - 1) * dilation};
  const Value past = node.input(3) ? expectShape(node.input(3), history, "past_state")
                                   : full(node.graph(), history, 0, x.dtype());
  const Value all = concat({past, x}, 2);

  // The few taps make one pass of multiply-adds, with no change of layout.
  Value y = node.input(2)
                ? alongAxis(widened(expectShape(node.input(2), {x.dim(1)}, "the bias")), 1, 3)
                : Value();
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Value weight = reshape(sliceAxis(w, 2, tap, 1), {1, x.dim(1), 1});
    const Value term = widened(sliceAxis(all, 2, tap * dilation, x.dim(2))) * weight;
    y = y ? y + term : term;
  }
  if (node.choice("activation", {"none", "silu", "swish"}) > 0) y = silu(y);
  return {cast(y, x.dtype()), sliceAxis(all, 2, x.dim(2), history[2])};
}

constexpr Op kOps[] = {
    {"LinearAttention", 27, linearAttention,
     "T T T S? T? T? -> 3 | T: floats bf16 | S: floats bf16",
     "q_num_heads:int! kv_num_heads:int! v_num_heads:int@29 scale:float update_rule:string "
     "chunk_size:int"},
    {"CausalConvWithState", 27, causalConvWithState, "T T T? T? -> 2 | T: floats bf16",
     "activation:string dilation:int@29"},
};

}  // namespace

OpTable linearAttentionOps() { return kOps; }

}  // namespace regrad::onnx
