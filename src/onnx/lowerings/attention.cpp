#include "onnx/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// [batch, heads, length, width], which an input of three axes has as [batch, length, all].
Value splitHeads(const OnnxNode& node, Value x, std::string_view attribute) {
  requireRank("an input", x, 3, 4);
  if (x.rank() == 4) return x;
  const int64_t heads = node.integer(attribute);
  require(heads > 0, "inputs of three axes need a positive '{}'", attribute);
  return transpose(reshape(x, {x.dim(0), x.dim(1), heads, floorDiv(x.dim(2), heads)}),
                   {0, 2, 1, 3});
}

/// Back to the layout of input 0.
Value joinHeads(const OnnxNode& node, Value y) {
  if (node.input(0).rank() == 4) return y;
  return reshape(transpose(y, {0, 2, 1, 3}), {y.dim(0), y.dim(2), y.dim(1) * y.dim(3)});
}

/// Each head of keys or values serves a run of query heads.
Value repeatHeads(Value x, Dim heads) {
  if (x.dim(1) == heads) return x;
  const Shape copies = {x.dim(0), x.dim(1), floorDiv(heads, x.dim(1)), x.dim(2), x.dim(3)};
  return reshape(broadcast(unsqueeze(x, {2}), copies), {x.dim(0), heads, x.dim(2), x.dim(3)});
}

/// A mask may be shorter than the keys, and then hides the rest of them.
Value additiveMask(Value mask, Value scores) {
  const Value zero = scores.graph().scalar(0, scores.dtype());
  mask =
      mask.dtype() == DType::boolean ? select(mask, zero, -kInfinity) : cast(mask, scores.dtype());
  if (mask.dim(-1) == scores.dim(-1)) return mask;
  Shape rest = mask.shape();
  rest.back() = scores.dim(-1) - rest.back();
  return concat({mask, full(mask.graph(), rest, -kInfinity, mask.dtype())}, -1);
}

Value masked(const OnnxNode& node, Value scores) {
  const Value key = iota(node.graph(), scores.dim(3), 3, 4);
  if (node.input(3)) scores = scores + additiveMask(node.input(3), scores);
  if (node.flag("is_causal")) {
    const Value query = iota(node.graph(), scores.dim(2), 2, 4);
    const Dim past = node.input(4) ? node.input(4).dim(2) : 0;
    scores = select(key <= query + numberLike(query, past), scores, -kInfinity);
  }
  if (node.input(6)) scores = select(key < alongAxis(node.input(6), 0, 4), scores, -kInfinity);
  return scores;
}

Values attention(const OnnxNode& node) {
  const auto afterPast = [](Value past, Value x) { return past ? concat({past, x}, 2) : x; };
  const Value q = splitHeads(node, node.input(0), "q_num_heads");
  const Value k = afterPast(node.input(4), splitHeads(node, node.input(1), "kv_num_heads"));
  const Value v = afterPast(node.input(5), splitHeads(node, node.input(2), "kv_num_heads"));
  const Value wide = widened(q);
  const Operand scale =
      node.has("scale") ? Operand(node.real("scale")) : 1 / sqrt(numberLike(wide, q.dim(3)));
  const double cap = node.real("softcap");

  const Value scores = matmul(wide * scale, transposeMatrix(repeatHeads(widened(k), q.dim(1))));
  const Value allowed = masked(node, scores);
  const Value capped = cap > 0 ? cap * tanh(allowed / cap) : allowed;
  const Value weights = softmax(capped, -1);
  const Value y = matmul(weights, repeatHeads(cast(v, weights.dtype()), q.dim(1)));

  const Values stages = {scores, allowed, capped, weights};
  const int64_t shown = node.integer("qk_matmul_output_mode");
  require(shown >= 0 && shown < std::ssize(stages), "qk_matmul_output_mode must be 0 to 3");
  return {cast(joinHeads(node, y), q.dtype()), k, v, cast(stages[shown], q.dtype())};
}

/// Turns pairs of features: neighbours if interleaved, and else those half a rotation apart.
Value rotaryEmbedding(const OnnxNode& node) {
  const Value x = splitHeads(node, node.input(0), "num_heads");
  const int64_t requested = node.integer("rotary_embedding_dim");
  const Dim pairs = floorDiv(requested == 0 ? x.dim(3) : requested, 2);
  const auto table = [&](Value cache) {
    const Value rows = node.input(3) ? take(cache, node.input(3), 0) : cache;
    requireRank("a cache, looked up by position,", rows, 3, 3);
    return unsqueeze(sliceAxis(rows, 2, 0, pairs), {1});
  };
  const Value cosine = table(node.input(1));
  const Value sine = table(node.input(2));
  const bool interleaved = node.flag("interleaved");
  const int64_t step = interleaved ? 2 : 1;
  const Value a = sliceAxis(x, 3, 0, pairs, step);
  const Value b = sliceAxis(x, 3, interleaved ? 1 : pairs, pairs, step);

  const int64_t pairAxis = interleaved ? 4 : 3;
  const Value turned = concat(
      {unsqueeze(a * cosine - b * sine, {pairAxis}), unsqueeze(a * sine + b * cosine, {pairAxis})},
      pairAxis);
  const Value front = reshape(turned, {x.dim(0), x.dim(1), x.dim(2), pairs * 2});
  const Dim rest = x.dim(3) - pairs * 2;
  return joinHeads(node, rest == 0 ? front : concat({front, sliceAxis(x, 3, pairs * 2, rest)}, 3));
}

constexpr Op kOps[] = {
    {"Attention", 23, attention,
     "T T V M? T? V? int64?@24 -> 4 | T: floats bf16 | V: floats bf16 | M: all bf16",
     "is_causal:int kv_num_heads:int q_num_heads:int qk_matmul_output_mode:int scale:float "
     "softcap:float softmax_precision:int"},
    {"RotaryEmbedding", 23, rotaryEmbedding, "T T T int64? | T: floats bf16",
     "interleaved:int num_heads:int rotary_embedding_dim:int"},
};

}  // namespace

OpTable attentionOps() { return kOps; }

}  // namespace regrad::onnx
