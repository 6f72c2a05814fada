#include "onnx/lowerings/attention.hpp"
#include "onnx/lowerings/quantized/codes.hpp"

namespace regrad::onnx {
namespace {

struct Heads {
  Value q, k, v;
};

void refuseFlags(const OnnxNode& node, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names)
    require(!node.flag(name), "'{}' is not supported", name);
}

/// Which keys a query may see. `mask` holds lengths, ends and then starts, or a number for each
/// key.
Value unpadded(Value mask, Value scores) {
  const Dim batch = scores.dim(0);
  requireRank("the mask", mask, 1, 3);
  if (mask.rank() > 1) {
    const Value seen = unsqueeze(mask > 0, mask.rank() == 2 ? Ints{1, 2} : Ints{1});
    requireBroadcastsTo("the mask", seen, scores.shape());
    return seen;
  }
  const Value keys = iota(mask.graph(), scores.dim(3), 3, 4);
  const Value bounds = cast(mask, DType::int64);
  // Starts that are absent are 0.
  const Value both =
      concat({bounds, full(mask.graph(), {batch * 2 - mask.dim(0)}, 0, DType::int64)}, 0);
  const auto part = [&](Dim first) { return alongAxis(sliceAxis(both, 0, first, batch), 0, 4); };
  return (keys < part(0)) & (keys >= part(batch));
}

struct Attended {
  Value y, scores;
};

/// The attention that Attention, QAttention and MultiHeadAttention share.
Attended attend(const OnnxNode& node, const Heads& in, Value mask, Value bias) {
  Value scores = scoresOf(in.q, in.k, node.real("scale"));
  const Value zero = node.graph().scalar(0, scores.dtype());
  if (bias) {
    requireBroadcastsTo("attention_bias", bias, scores.shape());
    scores = scores + widened(bias);
  }
  if (mask)
    scores = scores + select(unpadded(mask, scores), zero, node.real("mask_filter_value", -10000));
  if (node.flag("unidirectional")) {
    const Value past = node.graph().scalar(maxDim(in.k.dim(2) - in.q.dim(2), 0));
    scores = scores + select(keyDistances(scores, past) <= 0, zero, kHidden);
  }
  return {cast(joinHeads(weighted(softmax(scores, -1), in.v)), in.q.dtype()),
          cast(scores, in.q.dtype())};
}

/// Self-attention of queries, keys and values that lie side by side on the last axis.
Values attendToProjection(const OnnxNode& node, Value all, Value mask, Value past, Value bias) {
  refuseFlags(node, {"do_rotary", "past_present_share_buffer"});
  requireRank("the input", all, 3, 3);
  const Shape sizes = node.has("qkv_hidden_sizes") ? shapeOf(node.ints("qkv_hidden_sizes"))
                                                   : Shape(3, floorDiv(all.dim(2), 3));
  require(sizes.size() == 3, "qkv_hidden_sizes must be 3 numbers");
  all =
      expectShape(all, {all.dim(0), all.dim(1), sizes[0] + sizes[1] + sizes[2]}, "the projection");
  const auto part = [&](Dim start, Dim size) {
    return splitHeads(sliceAxis(all, 2, start, size), node.integer("num_heads"));
  };
  Heads in{part(0, sizes[0]), part(sizes[0], sizes[1]), part(sizes[0] + sizes[1], sizes[2])};
  if (past) {
    requireRank("the past", past, 5, 5);
    in.k = concat({squeeze(sliceAxis(past, 0, 0, 1), {0}), in.k}, 2);
    in.v = concat({squeeze(sliceAxis(past, 0, 1, 1), {0}), in.v}, 2);
  }
  const Value y = attend(node, in, mask, bias).y;
  if (!node.wants(1)) return {y};
  return {y, concat({unsqueeze(in.k, {0}), unsqueeze(in.v, {0})}, 0)};
}

Values attention(const OnnxNode& node) {
  const Value all = matmul(node.input(0), node.input(1));
  return attendToProjection(node, node.input(2) ? all + node.input(2) : all, node.input(3),
                            node.input(4), node.input(5));
}

Values quantizedAttention(const OnnxNode& node) {
  const Value w = node.input(1);
  const Value sums =
      realMatmul({node.input(0), node.scalarInput(6)}, {w, perColumn(node.input(7), w)});
  const Value scale = widened(node.scalarInput(3)) * widened(perColumn(node.input(4), w));
  const Value all = cast(sums * scale, node.input(2).dtype()) + node.input(2);
  return attendToProjection(node, all, node.input(5), node.input(8), {});
}

/// Keys and values may come with their heads apart, or packed with each other or the queries as
/// [batch, length, heads, member, width]. Only those of three axes take the bias.
Heads multiHeadInputs(const OnnxNode& node) {
  const int64_t heads = node.integer("num_heads");
  const Value bias = node.input(3);
  const auto member = [&](Value packed, int64_t i) {
    requireRank("a packed input", packed, 5, 5);
    require(!bias, "a bias is not supported with packed inputs");
    return transpose(squeeze(sliceAxis(packed, 3, i, 1), {3}), {0, 2, 1, 3});
  };
  const auto own = [&](size_t i) {
    const Value x = node.input(i);
    if (i > 0 && x.rank() == 4) return x;
    requireRank("an input", x, 3, 3);
    const Dim start = node.input(0).dim(2) * static_cast<int64_t>(i);
    return splitHeads(bias ? x + sliceAxis(bias, 0, start, x.dim(2)) : x, heads);
  };
  const Value query = node.input(0);
  const Value key = node.input(1);
  if (!key) return {member(query, 0), member(query, 1), member(query, 2)};
  if (!node.input(2)) return {own(0), member(key, 0), member(key, 1)};
  return {own(0), own(1), own(2)};
}

Values multiHeadAttention(const OnnxNode& node) {
  require(!node.input(8) && !node.input(9),
          "a cache that is shared with the output is not supported");
  require(!node.input(6) == !node.input(7), "past_key and past_value must be given together");
  Heads in = multiHeadInputs(node);
  if (node.input(6)) {
    in.k = concat({node.input(6), in.k}, 2);
    in.v = concat({node.input(7), in.v}, 2);
  }
  const auto [y, scores] = attend(node, in, node.input(4), node.input(5));
  return {y, in.k, in.v, scores};
}

/// `positions` are [batch, length], or one number for the first token.
Value rotatedAt(Value x, Value positions, Value cosines, Value sines, Dim pairs, bool interleaved) {
  requireRank("position_ids", positions, 0, 2);
  if (positions.rank() < 2) positions = reshape(positions, {}) + iota(x.graph(), x.dim(2), 1, 2);
  const auto rows = [&](Value cache) {
    requireRank("a cache of angles", cache, 2, 2);
    return sliceAxis(take(cache, positions, 0), 2, 0, pairs);
  };
  return rotated(x, rows(cosines), rows(sines), interleaved);
}

Value rotaryEmbedding(const OnnxNode& node) {
  refuseFlags(node, {"is_packed_batching"});
  Value x = node.input(0);
  requireRank("the input", x, 3, 4);
  const int64_t turned = node.integer("rotary_embedding_dim");
  const Dim pairs = turned > 0 ? turned / 2 : node.input(2).dim(-1);
  if (x.rank() == 3) {
    const int64_t heads = node.integer("num_heads");
    x = splitHeads(x, heads > 0 ? heads : floorDiv(x.dim(2), pairs * 2).get());
  }
  const Value y =
      rotatedAt(x, node.input(1), node.input(2), node.input(3), pairs, node.flag("interleaved"));
  return node.input(0).rank() == 3 ? joinHeads(y) : y;
}

Heads groupQueryInputs(const OnnxNode& node) {
  const int64_t heads = node.integer("num_heads");
  const int64_t shared = node.integer("kv_num_heads");
  require(!node.input(1) == !node.input(2), "the key and the value must be given together");
  require(heads > 0 && shared > 0, "the numbers of heads must be positive");
  if (node.input(1)) {
    return {splitHeads(node.input(0), heads), splitHeads(node.input(1), shared),
            splitHeads(node.input(2), shared)};
  }
  const Value all = splitHeads(node.input(0), (Dim(shared) * 2 + heads).get());
  return {sliceAxis(all, 1, 0, heads), sliceAxis(all, 1, heads, shared),
          sliceAxis(all, 1, heads + shared, shared)};
}

/// A cache of `length` rows: those of `past` before `start`, then `fresh`, then zeros.
Value appended(Value past, Value fresh, Value start, Dim length) {
  Graph& graph = fresh.graph();
  const Value blank = full(graph, {fresh.dim(0), fresh.dim(1), 1, fresh.dim(3)}, 0, fresh.dtype());
  const Value rows = concat(past ? Values{past, fresh, blank} : Values{fresh, blank}, 2);
  const Value held = graph.scalar(past ? past.dim(2) : 0);
  const Value first =
      check(start, start <= held, "seqlens_k implies {} earlier tokens, more than the past holds");
  const Value place = iota(graph, length, 2, 4);
  const Value source =
      select(place < first, place, held + minimum(place - first, graph.scalar(fresh.dim(2))));
  return gather(rows, broadcast(source, {fresh.dim(0), fresh.dim(1), length, 1}), 2);
}

/// A sink is one more score in each row, which takes its share of the weight and has no value.
Value softmaxWithSink(Value scores, Value sink) {
  Shape column = scores.shape();
  column[3] = 1;
  return sliceAxis(softmax(concat({scores, broadcast(sink, column)}, 3), -1), 3, 0, scores.dim(3));
}

Value groupQueryWeights(const OnnxNode& node, Value scores, Value start, Value totals) {
  Graph& graph = node.graph();
  scores = softCapped(scores, node.real("softcap"));
  if (const Value bias = node.input(10)) {
    requireRank("attention_bias", bias, 4, 4);
    Shape all = bias.shape();
    all[3] = scores.dim(3);
    scores = scores + pad(widened(bias), Shape(4, 0), all, Ints(4, 1));
  }
  const Value distances = keyDistances(scores, start);
  Value seen =
      node.flag("causal", true) ? distances <= 0 : iota(graph, scores.dim(3), 3, 4) < totals;
  const int64_t window = node.integer("local_window_size", -1);
  if (window > 0) seen = seen & (distances > -window);
  scores = scores + select(seen, graph.scalar(0, scores.dtype()), kHidden);
  if (node.input(11)) return softmaxWithSink(scores, alongAxis(widened(node.input(11)), 1, 4));
  if (node.integer("smooth_softmax") == 1)
    return softmaxWithSink(scores, graph.scalar(0, scores.dtype()));
  return softmax(scores, -1);
}

Value normalizedHeads(Value x, Value weight, double epsilon) {
  return normalize(x, epsilon, false) * expectShape(weight, {x.dim(3)}, "a norm's weight");
}

Values groupQueryAttention(const OnnxNode& node) {
  refuseFlags(node, {"sliding_window_cache", "qk_output"});
  require(!node.input(3) == !node.input(4), "past_key and past_value must be given together");
  require(!node.input(12) && !node.input(13), "a quantised cache is not supported");
  require(!node.input(16), "query_seqlens is not supported");
  require(!node.input(14) == !node.input(15),
          "q_norm_weight and k_norm_weight must be given together");
  auto [q, k, v] = groupQueryInputs(node);
  if (node.input(14)) {
    const double epsilon = node.real("qk_norm_epsilon", 1e-6);
    q = normalizedHeads(q, node.input(14), node.real("q_norm_epsilon", epsilon));
    k = normalizedHeads(k, node.input(15), node.real("k_norm_epsilon", epsilon));
  }
  const Value totals = reshape(cast(node.input(5), DType::int64), {q.dim(0), 1, 1, 1}) + 1;
  const Value start = maximum(totals - node.graph().scalar(q.dim(2)), 0);
  if (node.flag("do_rotary")) {
    require(node.input(7) && node.input(8), "do_rotary needs cos_cache and sin_cache");
    const Value positions =
        node.input(9) ? node.input(9) : squeeze(start, {2, 3}) + iota(node.graph(), q.dim(2), 1, 2);
    for (Value* x : {&q, &k}) {
      *x = rotatedAt(*x, positions, node.input(7), node.input(8), node.input(7).dim(-1),
                     node.flag("rotary_interleaved"));
    }
  }
  Dim length = elementsOf(node.scalarInput(6))[0];
  if (node.input(3)) length = maxDim(length, node.input(3).dim(2));
  const Value checked =
      check(totals, (totals > 0) & (totals <= node.graph().scalar(length)),
            "seqlens_k implies {} tokens, which is outside total_sequence_length");
  const Value first = minimum(start, checked);
  k = appended(node.input(3), k, first, length);
  v = appended(node.input(4), v, first, length);
  const Value weights = groupQueryWeights(node, scoresOf(q, k, node.real("scale")), start, totals);
  return {cast(joinHeads(weighted(weights, v)), q.dtype()), k, v};
}

constexpr std::string_view kProjectionAttributes =
    "num_heads:int! scale:float mask_filter_value:float unidirectional:int qkv_hidden_sizes:ints "
    "do_rotary:int rotary_embedding_dim:int past_present_share_buffer:int";

constexpr Op kOps[] = {
    {"com.microsoft.Attention", 1, attention, "T T T? int32? T? T? int32? -> 2 | T: floats bf16",
     kProjectionAttributes},
    {"com.microsoft.QAttention", 1, quantizedAttention,
     "A B T T T int32? A? B? T? -> 2 | A: int8 uint8 | B: int8 uint8 | T: float32 float16",
     kProjectionAttributes},
    {"com.microsoft.MultiHeadAttention", 1, multiHeadAttention,
     "T T? T? T? int32? T? T? T? int32? int32? -> 4 | T: floats bf16",
     "num_heads:int! scale:float mask_filter_value:float unidirectional:int"},
    {"com.microsoft.GroupQueryAttention", 1, groupQueryAttention,
     "T T? T? T? T? int32 int32 T? T? int64? T? T? float32? float32? T? T? int32? -> 4 | T: floats "
     "bf16",
     "num_heads:int! kv_num_heads:int! scale:float softcap:float causal:int local_window_size:int "
     "do_rotary:int rotary_interleaved:int smooth_softmax:int qk_output:int "
     "sliding_window_cache:int qk_norm_epsilon:float q_norm_epsilon:float k_norm_epsilon:float "
     "k_quant_type:string v_quant_type:string kv_cache_bit_width:int"},
    {"com.microsoft.RotaryEmbedding", 1, rotaryEmbedding, "T int64 T T | T: floats bf16",
     "interleaved:int num_heads:int rotary_embedding_dim:int scale:float is_packed_batching:int"},
};

}  // namespace

OpTable microsoftAttentionOps() { return kOps; }

}  // namespace regrad::onnx
