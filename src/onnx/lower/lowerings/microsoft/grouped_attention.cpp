#include "onnx/lower/lowerings/microsoft/rotary.hpp"
#include "onnx/lower/lowerings/padding.hpp"
#include "onnx/lower/lowerings/quantized/codes.hpp"
#include "ops/cache.hpp"

// Attention over a cache in which each sample has a length of its own. Positions and lengths are
// int64 [batch, 1, 1, 1], and never sizes, so a new length needs no new plan.

namespace regrad::onnx {
namespace {

struct Heads {
  Value q, k, v;
};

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
  if (!past) past = full(graph, {fresh.dim(0), fresh.dim(1), 0, fresh.dim(3)}, 0, fresh.dtype());
  const Value first = check(start, start <= graph.scalar(past.dim(2)),
                            "seqlens_k implies {} earlier tokens, more than the past holds");
  return appendRows(past, fresh, first, length);
}

/// Turns queries and keys by the tables at input `tables` and the next, if the node says so.
void rotate(const OnnxNode& node, size_t tables, Value start, Value given, Heads& in) {
  if (!node.flag("do_rotary")) return;
  const Value cosines = node.input(tables), sines = node.input(tables + 1);
  require(cosines && sines, "do_rotary needs cos_cache and sin_cache");
  const Value positions =
      given ? given : squeeze(start, {2, 3}) + iota(node.graph(), in.q.dim(2), 1, 2);
  for (Value* x : {&in.q, &in.k}) {
    *x = rotatedAt(*x, positions, cosines, sines, cosines.dim(-1), node.flag("rotary_interleaved"));
  }
}

Value checkedTotals(Value totals, Dim most) {
  return check(totals, (totals > 0) & (totals <= totals.graph().scalar(most)),
               "its lengths imply {} tokens, which is outside total_sequence_length or the cache");
}

/// The passage between keys or values and what their cache holds: themselves, or codes of 8 bits,
/// or pairs of 4 that are offset by 8.
class CacheFormat {
 public:
  CacheFormat(Value past, Value scale, Value fresh)
      : real_(fresh.dtype()),
        stored_(past    ? past.dtype()
                : scale ? DType::int8
                        : real_) {
    require(!scale == (stored_ == real_),
            "k_scale and v_scale go with a quantised cache, and another has the type of the query");
    if (!scale) return;
    const bool isOne = ifEqual(countOf(scale.shape()), 1, 1, 0).get() != 0;
    scale_ = reshape(scale, isOne ? Shape() : Shape{1, fresh.dim(1), 1, fresh.dim(3)});
  }

  Value read(Value cache) const {
    if (!cache || !scale_) return cache;
    const Value steps = stored_ == DType::uint8 ? cast(unpackBits(cache, 4), DType::float32) - 8
                                                : realCodes(cache, DType::float32);
    return cast(steps * scale_, real_);
  }

  /// `x` as it would be read back. The gradient passes straight through the rounding.
  Value rounded(Value x) const {
    return scale_ ? cast(realCodes(codesOf(x), DType::float32) * scale_, real_) : x;
  }

  Value written(Value x) const {
    if (!scale_) return x;
    if (stored_ != DType::uint8) return codesOf(x);
    const Value codes = cast(codesOf(x), DType::int32) + 8;
    const auto half = [&](int64_t i) { return sliceAxis(codes, 3, i, floorDiv(x.dim(3), 2), 2); };
    return cast(half(0) + half(1) * 16, stored_);
  }

 private:
  Value codesOf(Value x) const {
    const Value steps = cast(x, DType::float32) / scale_;
    return stored_ == DType::uint8 ? toCodes(clamp(steps, -8, 7), {}, DType::int8)
                                   : toCodes(steps, {}, stored_);
  }

  DType real_, stored_;
  Value scale_;
};

/// How many of `tokens` a windowed cache has dropped. When it is full, it drops all that the next
/// token's window does not need.
Value evicted(const OnnxNode& node, Value tokens) {
  const int64_t window = node.integer("local_window_size", -1);
  require(window > 0 && node.input(3), "sliding_window_cache needs local_window_size and a past");
  const Value given = node.graph().scalar(node.input(3).dim(2));
  const Value rows = check(given, given >= window,
                           "a windowed cache of {} rows is smaller than local_window_size");
  const Value batch = rows - window + 1;
  return (maximum(tokens - rows, 0) + batch - 1) / batch * batch;
}

/// A sink is one more score in each row, which takes its share of the weight and has no value.
Value softmaxWithSink(Value scores, Value sink) {
  Shape column = scores.shape();
  column[3] = 1;
  return sliceAxis(softmax(concat({scores, broadcast(sink, column)}, 3), -1), 3, 0, scores.dim(3));
}

/// The weights, and what the attribute "qk_output" asks for. Key 0 is at position `dropped`, which
/// may be absent, and the other positions are counted from it.
std::pair<Value, Value> groupQueryWeights(const OnnxNode& node, Value scores, Value start,
                                          Value totals, Value dropped) {
  Graph& graph = node.graph();
  const Value keys = iota(graph, scores.dim(3), 3, 4);
  scores = softCapped(scores, node.real("softcap"));
  if (Value bias = node.input(10)) {
    requireRank("attention_bias", bias, 4, 4);
    Shape all = bias.shape();
    if (dropped) {
      all[0] = scores.dim(0);
      bias = gather(broadcast(bias, all), minimum(keys + dropped, graph.scalar(all[3] - 1)), 3);
    }
    all[3] = scores.dim(3);
    scores = scores + pad(widened(bias), Shape(4, 0), all, Ints(4, 1));
  }
  const Value distances = keyDistances(scores, start);
  Value seen = node.flag("causal", true) ? distances <= 0 : keys < totals;
  const int64_t window = node.integer("local_window_size", -1);
  if (window > 0) seen = seen & (distances > -window);
  const Value zero = graph.scalar(0, scores.dtype());
  const Value logits = scores + select(seen, zero, kHidden);
  const Value sink = node.input(11) ? alongAxis(widened(node.input(11)), 1, 4)
                     : node.integer("smooth_softmax") == 1 ? zero
                                                           : Value();
  const Value weights = sink ? softmaxWithSink(logits, sink) : softmax(logits, -1);
  return {weights, node.integer("qk_output") == 1 ? select(seen, scores, 0) : weights};
}

Value normalizedHeads(Value x, Value weight, double epsilon) {
  return normalize(x, epsilon, false) * expectShape(weight, {x.dim(3)}, "a norm's weight");
}

Values groupQueryAttention(const OnnxNode& node) {
  Graph& graph = node.graph();
  require(!node.input(3) == !node.input(4), "past_key and past_value must be given together");
  require(!node.input(14) == !node.input(15),
          "q_norm_weight and k_norm_weight must be given together");
  Heads in = groupQueryInputs(node);
  if (node.input(14)) {
    const double epsilon = node.real("qk_norm_epsilon", 1e-6);
    in.q = normalizedHeads(in.q, node.input(14), node.real("q_norm_epsilon", epsilon));
    in.k = normalizedHeads(in.k, node.input(15), node.real("k_norm_epsilon", epsilon));
  }
  const Dim fresh = in.q.dim(2);
  const auto perSample = [&](Value x) {
    return reshape(cast(x, DType::int64), {in.q.dim(0), 1, 1, 1});
  };
  const bool isWindowed = node.flag("sliding_window_cache");
  const Dim total = elementsOf(node.scalarInput(6))[0];
  const Dim held = node.input(3) ? node.input(3).dim(2) : 0;
  const Dim length = isWindowed ? held + fresh : maxDim(total, held);
  Value totals = checkedTotals(perSample(checkedPadding(node.input(5), fresh)) + 1,
                               isWindowed ? total : length);
  Value valid = minimum(totals, graph.scalar(fresh));
  if (node.input(16)) {
    const Value given = perSample(checkedPadding(node.input(16)));
    valid = check(given, (given >= 0) & (given <= valid), "query_seqlens of {} is out of range");
  }
  Value start = totals - valid;
  rotate(node, 7, start, node.input(9), in);

  const Value dropped = isWindowed ? evicted(node, start) : Value();
  const Value leaving = isWindowed ? evicted(node, totals) - dropped : Value();
  if (isWindowed) {
    start = start - dropped;
    totals = totals - dropped;
  }
  const Value staying =
      isWindowed ? minimum(leaving + iota(graph, held, 2, 4), graph.scalar(length - 1)) : Value();
  Values outputs(1);
  for (size_t i = 0; Value * x : {&in.k, &in.v}) {
    const CacheFormat format(node.input(3 + i), node.input(12 + i), *x);
    *x = appended(format.read(node.input(3 + i++)), format.rounded(*x), start, length);
    outputs.push_back(format.written(isWindowed ? gather(*x, staying, 2) : *x));
  }
  const auto [weights, shown] =
      groupQueryWeights(node, scoresOf(in.q, in.k, node.real("scale")), start, totals, dropped);
  outputs[0] = cast(joinHeads(weighted(weights, in.v)), in.q.dtype());
  if (node.wants(3)) {
    require(node.flag("qk_output") && !isWindowed, "output 3 needs qk_output, and a whole cache");
    outputs.push_back(cast(sliceAxis(shown, 3, 0, total), in.q.dtype()));
  }
  return outputs;
}

/// bool [layouts, blocks x blocks], from the starts of the rows and the columns of a CSR matrix.
Value denseLayouts(Value starts, Value columns) {
  Graph& graph = starts.graph();
  requireRank("block_row_indices", starts, 2, 2);
  requireRank("block_col_indices", columns, 2, 2);
  const Dim blocks = starts.dim(1) - 1;
  const Value ends = unsqueeze(cast(sliceAxis(starts, 1, 1, blocks), DType::int64), {1});
  const Value rows =
      squeeze(sum(cast(iota(graph, columns.dim(1), 1, 3) >= ends, DType::int64), {2}), {2});
  const Value isEntry = rows < graph.scalar(blocks);
  const Value places =
      select(isEntry, rows * graph.scalar(blocks) + cast(columns, DType::int64), 0);
  return scatter(full(graph, {starts.dim(0), blocks * blocks}, 0, DType::float32), places,
                 cast(isEntry, DType::float32), 1, Combine::add) > 0;
}

/// The blocks that a layout leaves out are masked, and cost as much as the others.
Values sparseAttention(const OnnxNode& node) {
  Graph& graph = node.graph();
  const int64_t size = node.integer("sparse_block_size");
  require(size > 0, "sparse_block_size must be positive, not {}", size);
  Heads in = groupQueryInputs(node);
  const Dim fresh = in.q.dim(2);
  requireRank("past_key", node.input(3), 4, 4);
  const Dim length = node.input(3).dim(2);
  const Value given = cast(checkedPadding(node.input(8), fresh), DType::int64);
  const Value totals = checkedTotals(reshape(given, {in.q.dim(0), 1, 1, 1}), length);
  const Value start = maximum(totals - graph.scalar(fresh), 0);
  rotate(node, 9, start, {}, in);
  const Value places = start + iota(graph, fresh, 2, 4);
  const Value k = scatter(node.input(3), places, in.k, 2, Combine::replace);
  const Value v = scatter(node.input(4), places, in.v, 2, Combine::replace);

  const Value layouts = denseLayouts(node.input(5), node.input(6));
  const Value blocks = graph.scalar(node.input(5).dim(1) - 1);
  const Value layout =
      apply(Scalar::mod, {iota(graph, in.q.dim(1), 1, 4), graph.scalar(layouts.dim(0))});
  const Value row = places / size;
  const Value column = minimum(iota(graph, length, 3, 4) / size, blocks - 1);
  const Value isKept = take(reshape(layouts, {countOf(layouts.shape())}),
                            (layout * blocks + row) * blocks + column, 0);
  const Value scores = scoresOf(in.q, k, node.real("scale"));
  const Value seen = isKept & (keyDistances(scores, start) <= 0);
  const Value weights =
      softmax(scores + select(seen, graph.scalar(0, scores.dtype()), kHidden), -1);
  return {cast(joinHeads(weighted(weights, v)), in.q.dtype()), k, v};
}

constexpr Op kOps[] = {
    {"com.microsoft.GroupQueryAttention", 1, groupQueryAttention,
     "T T? T? C? C? int32 int32 T? T? int64? T? T? float32? float32? T? T? int32? -> 4 | T: floats "
     "bf16 | C: floats bf16 int8 uint8 float8_e4m3fn",
     "num_heads:int! kv_num_heads:int! scale:float softcap:float causal:int local_window_size:int "
     "do_rotary:int rotary_interleaved:int smooth_softmax:int qk_output:int "
     "sliding_window_cache:int qk_norm_epsilon:float q_norm_epsilon:float k_norm_epsilon:float "
     "k_quant_type:string v_quant_type:string kv_cache_bit_width:int"},
    {"com.microsoft.SparseAttention", 1, sparseAttention,
     "T T? T? T T int32 int32 int32 int32 T? T? -> 3 | T: floats bf16",
     "num_heads:int! kv_num_heads:int! sparse_block_size:int! scale:float do_rotary:int "
     "rotary_interleaved:int"},
};

}  // namespace

OpTable microsoftGroupedAttentionOps() { return kOps; }

}  // namespace regrad::onnx
