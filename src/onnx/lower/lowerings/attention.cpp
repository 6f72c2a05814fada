#include "onnx/lower/lowerings/attention.hpp"

#include "onnx/lower/lowerings/padding.hpp"
#include "ops/attention.hpp"

namespace regrad::onnx {
namespace {

/// An input of four axes has its heads apart already.
Value headsOf(const OnnxNode& node, size_t input, std::string_view attribute) {
  const Value x = node.input(input);
  requireRank("an input", x, 3, 4);
  if (x.rank() == 4) return x;
  require(node.integer(attribute) > 0, "inputs of three axes need a positive '{}'", attribute);
  return splitHeads(x, node.integer(attribute));
}

Value likeFirstInput(const OnnxNode& node, Value y) {
  return cast(node.input(0).rank() == 4 ? y : joinHeads(y), node.input(0).dtype());
}

/// Keys or values with a head for each of `heads`. Fused attention reads them without the copies.
Value repeatedHeads(Value x, Dim heads) {
  const Dim own = x.dim(1);
  if (heads == own) return x;
  if (isStatic({heads, own}) && (own == 0 || heads.get() % own.get() != 0)) {
    fail("{} query heads are no multiple of the {} heads of keys and values", heads.get(),
         own.get());
  }
  const Shape copies = {x.dim(0), own, floorDiv(heads, own), x.dim(2), x.dim(3)};
  return reshape(broadcast(unsqueeze(x, {2}), copies), {x.dim(0), heads, x.dim(2), x.dim(3)});
}

/// A mask may be shorter than the keys, and then hides the rest of them.
Value additiveMask(Value mask, Value scores) {
  requireRank("the mask", mask, 1, 4);
  const Value zero = scores.graph().scalar(0, scores.dtype());
  mask = mask.dtype() == DType::boolean ? select(mask, zero, kHidden) : cast(mask, scores.dtype());
  if (mask.dim(-1) != scores.dim(-1)) {
    Shape rest = mask.shape();
    rest.back() = scores.dim(-1) - rest.back();
    mask = concat({mask, full(mask.graph(), rest, kHidden, mask.dtype())}, -1);
  }
  requireBroadcastsTo("the mask", mask, scores.shape());
  return withRank(mask, 4);
}

/// What is added to the scores: the mask, and -inf for each key out of a query's sight.
Value biasOf(const OnnxNode& node, Value scores) {
  Graph& graph = node.graph();
  Value bias = node.input(3) ? additiveMask(node.input(3), scores) : Value();
  const auto keep = [&](Value seen) {
    bias = select(seen, bias ? bias : graph.scalar(0, scores.dtype()), kHidden);
  };
  Value offset = graph.scalar(node.input(4) ? node.input(4).dim(2) : 0);
  if (const Value given = requireShape("nonpad_kv_seqlen", node.input(6), {scores.dim(0)})) {
    const Value lengths = alongAxis(checkedPadding(given), 0, 4);
    keep(iota(graph, scores.dim(3), 3, 4) < lengths);
    offset = lengths - graph.scalar(scores.dim(2));
  }
  const int64_t left = node.integer("left_window_size", -1);
  const int64_t right = node.integer("right_window_size", -1);
  require(left >= -1 && right >= -1, "the size of a window must be at least -1");
  const Value distances = keyDistances(scores, offset);
  if (node.flag("is_causal")) keep(distances <= 0);
  if (left >= 0) keep(distances >= -left);
  if (right >= 0) keep(distances <= right);
  return bias;
}

Values attention(const OnnxNode& node) {
  require(!node.input(4) == !node.input(5), "past_key and past_value must be given together");
  require(!node.input(4) || !node.input(6), "nonpad_kv_seqlen cannot be combined with a past");
  int64_t shown = node.integer("qk_matmul_output_mode");
  require(shown >= 0 && shown <= 3, "qk_matmul_output_mode must be 0 to 3, not {}", shown);
  // Up to onnx 1.21, 1 asked for the masked scores. It now asks for the capped ones, which without
  // a cap are those of 0, so such a node was written to the earlier text.
  if (shown == 1 && node.opset() < 25 && node.real("softcap") == 0) shown = 2;
  const auto afterPast = [](Value past, Value x) { return past ? concat({past, x}, 2) : x; };
  const Value q = headsOf(node, 0, "q_num_heads");
  const Value k = afterPast(node.input(4), headsOf(node, 1, "kv_num_heads"));
  const Value v = afterPast(node.input(5), headsOf(node, 2, "kv_num_heads"));
  const bool inDouble = node.dtype("softmax_precision", DType::float32) == DType::float64;

  const Value scores = scoresOf(q, k, node.real("scale"));
  const Value capped = softCapped(scores, node.real("softcap"));
  const Value bias = biasOf(node, scores);
  const auto exact = [&](Value x) { return inDouble ? cast(x, DType::float64) : x; };
  const Value weights =
      cast(bias ? maskedSoftmax(exact(capped), exact(bias)) : softmax(exact(capped), -1),
           scores.dtype());

  const Values stages = {scores, capped, bias ? capped + bias : capped, weights};
  return {likeFirstInput(node, weighted(weights, v)), k, v, cast(stages[shown], q.dtype())};
}

Value flexAttention(const OnnxNode& node) {
  for (const Value input : node.inputs()) requireRank("an input", input, 4, 4);
  const Value q = node.input(0);
  const auto modified = [&](std::string_view name, Value x) {
    if (!node.has(name)) return x;
    const Values results = node.context().lowerBody(node.subgraph(name), {x});
    require(results.size() == 1 && !isContainer(results[0]) && results[0].dtype() == x.dtype(),
            "{} must give one tensor of {}", name, dtype_name(x.dtype()));
    return expectShape(results[0], x.shape(), fmt::format("the result of {}", name));
  };
  const Value scores = scoresOf(q, node.input(1), node.real("scale"));
  const Value logits =
      modified("score_mod", cast(scores, node.dtype("softmax_precision", scores.dtype())));
  return cast(weighted(modified("prob_mod", softmax(logits, -1)), node.input(2)), q.dtype());
}

Value rotaryEmbedding(const OnnxNode& node) {
  const Value x = headsOf(node, 0, "num_heads");
  const int64_t requested = node.integer("rotary_embedding_dim");
  const Dim pairs = floorDiv(requested == 0 ? x.dim(3) : requested, 2);
  const auto table = [&](Value cache) {
    const Value rows = node.input(3) ? take(cache, node.input(3), 0) : cache;
    requireRank("a cache, looked up by position,", rows, 3, 3);
    return sliceAxis(rows, 2, 0, pairs);
  };
  return likeFirstInput(
      node, rotated(x, table(node.input(1)), table(node.input(2)), node.flag("interleaved")));
}

Value tensorScatter(const OnnxNode& node) {
  const Value cache = node.input(0);
  const int64_t axis = node.axis(-2);
  require(axis > 0, "the axis must not be that of the batch");
  requireRank("the update", node.input(1), cache.rank(), cache.rank());
  Value places = iota(node.graph(), node.input(1).dim(axis), axis, cache.rank());
  if (const Value starts = requireShape("write_indices", node.input(2), {cache.dim(0)})) {
    places = places + alongAxis(starts, 0, cache.rank());
  }
  if (node.choice("mode", {"linear", "circular"}) == 1) {
    places = apply(Scalar::mod, {places, numberLike(places, cache.dim(axis))});
  }
  return scatter(cache, places, node.input(1), axis, Combine::replace);
}

constexpr Op kOps[] = {
    {"Attention", 23, attention,
     "T T V M? T? V? int64?@24 -> 4 | T: floats bf16 | V: floats bf16 | M: all bf16 "
     "| softmax_precision: floats bf16",
     "is_causal:int kv_num_heads:int q_num_heads:int qk_matmul_output_mode:int scale:float "
     "softcap:float softmax_precision:int left_window_size:int@25 right_window_size:int@25"},
    {"ai.onnx.preview.FlexAttention", 1, flexAttention,
     "T T T | T: floats bf16 | softmax_precision: floats bf16",
     "scale:float softmax_precision:int score_mod:graph prob_mod:graph"},
    {"RotaryEmbedding", 23, rotaryEmbedding, "T T T int64? | T: floats bf16",
     "interleaved:int num_heads:int rotary_embedding_dim:int"},
    {"TensorScatter", 24, tensorScatter, "T T int64? | T: all bf16 narrow", "axis:int mode:string"},
};

}  // namespace

Value splitHeads(Value x, int64_t heads) {
  requireRank("an input", x, 3, 3);
  require(heads > 0, "the number of heads must be positive, not {}", heads);
  if (x.dim(2).isStatic() && x.dim(2).get() % heads != 0) {
    fail("{} features do not divide into {} heads", x.dim(2).get(), heads);
  }
  return transpose(reshape(x, {x.dim(0), x.dim(1), heads, floorDiv(x.dim(2), heads)}),
                   {0, 2, 1, 3});
}

Value joinHeads(Value x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value scoresOf(Value q, Value k, double scale) {
  const Value wide = widened(q);
  const Operand factor = scale != 0 ? Operand(scale) : 1 / sqrt(numberLike(wide, q.dim(3)));
  return matmul(wide * factor, transposeMatrix(repeatedHeads(widened(k), q.dim(1))));
}

Value weighted(Value weights, Value v) {
  return matmul(weights, repeatedHeads(cast(v, weights.dtype()), weights.dim(1)));
}

Value keyDistances(Value scores, Value offset) {
  Graph& graph = scores.graph();
  return iota(graph, scores.dim(3), 3, 4) - (iota(graph, scores.dim(2), 2, 4) + offset);
}

Value rotated(Value x, Value cosines, Value sines, bool interleaved) {
  const Dim pairs = cosines.dim(2);
  const Value cosine = unsqueeze(widened(cosines), {1});
  const Value sine = unsqueeze(widened(sines), {1});
  const int64_t step = interleaved ? 2 : 1;
  const Value a = widened(sliceAxis(x, 3, 0, pairs, step));
  const Value b = widened(sliceAxis(x, 3, interleaved ? 1 : pairs, pairs, step));

  const int64_t pairAxis = interleaved ? 4 : 3;
  const auto member = [&](Value y) { return unsqueeze(cast(y, x.dtype()), {pairAxis}); };
  const Value turned =
      concat({member(a * cosine - b * sine), member(a * sine + b * cosine)}, pairAxis);
  const Value front = reshape(turned, {x.dim(0), x.dim(1), x.dim(2), pairs * 2});
  const Dim rest = x.dim(3) - pairs * 2;
  return rest == 0 ? front : concat({front, sliceAxis(x, 3, pairs * 2, rest)}, 3);
}

OpTable attentionOps() { return kOps; }

}  // namespace regrad::onnx
