#include "onnx/lower/lowerings/attention.hpp"
#include "onnx/lower/lowerings/padding.hpp"
#include "onnx/lower/lowerings/quantized/codes.hpp"

namespace regrad::onnx {
namespace {

struct Heads {
  Value q, k, v;
  Value past{};          ///< the number of keys before those of this step; absent for none
  bool isSelf = true;    ///< whether this step surely brings a key for each query
  bool hasRoom = false;  ///< whether unused rows follow the keys, which masks do not cover
};

/// Puts the keys and values after those of the past, or at row `used` of it, if that is given.
void remember(Heads& in, Value pastKey, Value pastValue, Value used) {
  in.isSelf = in.k.dim(2) == in.q.dim(2);
  require(!pastKey == !pastValue, "past_key and past_value must be given together");
  if (!pastKey) return;
  requireRank("the past", pastKey, 4, 4);
  Graph& graph = pastKey.graph();
  in.hasRoom = static_cast<bool>(used);
  in.past = graph.scalar(pastKey.dim(2));
  if (used) {
    used = cast(used, DType::int64);
    in.past = check(used, (used >= 0) & (used + graph.scalar(in.k.dim(2)) <= in.past),
                    "past_sequence_length is {}, which leaves no room in the cache");
  }
  const auto joinedTo = [&](Value past, Value fresh) {
    if (!used) return concat({past, fresh}, 2);
    return scatter(past, in.past + iota(graph, fresh.dim(2), 2, 4), fresh, 2, Combine::replace);
  };
  in.k = joinedTo(pastKey, in.k);
  in.v = joinedTo(pastValue, in.v);
}

/// A mask or bias with zeros for the unused rows of the cache.
Value forAllKeys(const Heads& in, Value x) {
  if (!in.hasRoom || x.rank() < 2) return x;
  Shape shape = x.shape();
  shape.back() = in.k.dim(2);
  return pad(x, Shape(x.rank(), 0), shape, Ints(x.rank(), 1));
}

/// Which keys a query may see. `mask` holds a number for each key; or a square of them for all
/// positions; or lengths, which starts may follow, or 2 batch + 2 offsets that say nothing more.
Value unpadded(const Heads& in, Value mask, Value scores) {
  Graph& graph = mask.graph();
  const Dim batch = scores.dim(0);
  requireRank("the mask", mask, 1, 4);
  if (mask.rank() > 1) {
    if (mask.rank() == 4) {
      const Value queries = iota(graph, scores.dim(2));
      mask = sliceAxis(take(squeeze(mask, {1}), in.past ? queries + in.past : queries, 1), 2, 0,
                       scores.dim(3));
    }
    const Value seen = unsqueeze(forAllKeys(in, mask) > 0, mask.rank() == 2 ? Ints{1, 2} : Ints{1});
    requireBroadcastsTo("the mask", seen, scores.shape());
    return seen;
  }
  const Dim size = mask.dim(0);
  const Dim expected = ifEqual(size, batch * 2, size, ifEqual(size, batch * 3 + 2, size, batch));
  const Value bounds =
      cast(checkedPadding(requireShape("the mask", mask, {expected})), DType::int64);
  const auto part = [&](Dim first) { return alongAxis(sliceAxis(bounds, 0, first, batch), 0, 4); };
  const Value keys = iota(graph, scores.dim(3), 3, 4);
  const Dim starts = ifEqual(size, batch * 2, batch, 0);
  if (starts == 0) return keys < part(0);
  return (keys < part(0)) & ((keys >= part(starts)) | equal(graph.scalar(starts), 0));
}

struct Attended {
  Value y, scores;
};

/// The attention that the ops of this file share.
Attended attend(const OnnxNode& node, const Heads& in, Value mask, Value bias) {
  Graph& graph = node.graph();
  Value scores = scoresOf(in.q, in.k, node.real("scale"));
  const Value zero = graph.scalar(0, scores.dtype());
  if (bias) {
    bias = forAllKeys(in, bias);
    requireBroadcastsTo("attention_bias", bias, scores.shape());
    scores = scores + widened(bias);
  }
  if (mask) {
    scores =
        scores + select(unpadded(in, mask, scores), zero, node.real("mask_filter_value", -10000));
  }
  const Value past = in.past ? in.past : graph.scalar(0);
  Dim keys = scores.dim(3);
  if (in.hasRoom) {
    keys = Dim(past) + scores.dim(2);
    scores = scores + select(iota(graph, scores.dim(3), 3, 4) < keys.value(), zero, kHidden);
  }
  if (node.flag("unidirectional")) {
    // Where the keys outnumber the queries, ONNX Runtime shows the last query all of them.
    Value offset = past;
    if (!in.isSelf) {
      const Value isLast = equal(iota(graph, scores.dim(2), 2, 4), graph.scalar(scores.dim(2) - 1));
      offset = select(isLast, graph.scalar(scores.dim(3)), past);
    }
    scores = scores + select(keyDistances(scores, offset) <= 0, zero, kHidden);
  }
  return {cast(joinHeads(weighted(softmax(scores, -1), in.v)), in.q.dtype()),
          cast(sliceAxis(scores, 3, 0, keys), in.q.dtype())};
}

/// GPT-NeoX's rotation, for tokens from position `first` on.
Value rotatedFrom(const OnnxNode& node, Value x, Value first) {
  const Dim pairs = floorDiv(
      node.flag("rotary_embedding_dim") ? node.integer("rotary_embedding_dim") : x.dim(3), 2);
  const DType wide = widened(x).dtype();
  const Value pair = cast(iota(node.graph(), pairs, 2, 3), wide);
  const Value angles = cast(iota(node.graph(), x.dim(2), 1, 3) + first, wide) *
                       pow(10000, -pair / numberLike(pair, pairs));
  return rotated(x, cos(angles), sin(angles), false);
}

/// Self-attention of queries, keys and values that lie side by side on the last axis.
Values attendToProjection(const OnnxNode& node, Value all, Value mask, Value past, Value bias,
                          Value used) {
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
  if (past) requireRank("the past", past, 5, 5);
  const bool isShared = node.flag("past_present_share_buffer");
  require(!isShared || (past && used), "past_present_share_buffer needs a past and its length");
  if (node.flag("do_rotary")) {
    const Value first =
        isShared ? cast(used, DType::int64) : node.graph().scalar(past ? past.dim(3) : 0);
    for (Value* x : {&in.q, &in.k}) *x = rotatedFrom(node, *x, first);
  }
  const auto half = [&](int64_t i) { return past ? squeeze(sliceAxis(past, 0, i, 1), {0}) : past; };
  remember(in, half(0), half(1), isShared ? used : Value());
  in.isSelf = true;
  const Value y = attend(node, in, mask, bias).y;
  if (!node.wants(1)) return {y};
  return {y, concat({unsqueeze(in.k, {0}), unsqueeze(in.v, {0})}, 0)};
}

Values attention(const OnnxNode& node) {
  const Value all = matmul(node.input(0), node.input(1));
  return attendToProjection(node, node.input(2) ? all + node.input(2) : all, node.input(3),
                            node.input(4), node.input(5), node.scalarInput(6));
}

Values quantizedAttention(const OnnxNode& node) {
  const Value w = node.input(1);
  const Value sums =
      realMatmul({node.input(0), node.scalarInput(6)}, {w, perColumn(node.input(7), w)});
  const Value scale = widened(node.scalarInput(3)) * widened(perColumn(node.input(4), w));
  const Value all = cast(sums * scale, node.input(2).dtype()) + node.input(2);
  return attendToProjection(node, all, node.input(5), node.input(8), {}, {});
}

/// Keys and values may come with their heads apart, or packed with each other or the queries as
/// [batch, length, heads, member, width] or side by side. Only those of three axes take the bias.
Heads multiHeadInputs(const OnnxNode& node, Value bias) {
  const int64_t heads = node.integer("num_heads");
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
  if (!key && query.rank() == 3) {
    const Value all = splitHeads(bias ? query + bias : query, (Dim(heads) * 3).get());
    return {sliceAxis(all, 1, 0, heads), sliceAxis(all, 1, heads, heads),
            sliceAxis(all, 1, heads * 2, heads)};
  }
  if (!key) return {member(query, 0), member(query, 1), member(query, 2)};
  if (!node.input(2)) return {own(0), member(key, 0), member(key, 1)};
  return {own(0), own(1), own(2)};
}

/// In a beam search, `beams` [batch, beams, rows] says which beam holds each row of the past.
Values attendToBeams(const OnnxNode& node, const Heads& in, Value mask, Value bias, Value beams) {
  Heads own = in;
  if (beams && in.past) {
    Graph& graph = node.graph();
    requireRank("cache_indirection", beams, 3, 3);
    const Value sample = iota(graph, in.k.dim(0), 0, 4), width = graph.scalar(beams.dim(1));
    const Value beam = reshape(cast(sliceAxis(beams, 2, 0, in.k.dim(2)), DType::int64),
                               {in.k.dim(0), 1, in.k.dim(2), 1});
    const Value source =
        select(iota(graph, in.k.dim(2), 2, 4) < in.past, sample / width * width + beam, sample);
    for (Value* x : {&own.k, &own.v}) *x = gather(*x, source, 0);
  }
  const auto [y, scores] = attend(node, own, mask, bias);
  return {y, in.k, in.v, scores};
}

Values multiHeadAttention(const OnnxNode& node) {
  Heads in = multiHeadInputs(node, node.input(3));
  remember(in, node.input(6), node.input(7), node.scalarInput(8));
  return attendToBeams(node, in, node.input(4), node.input(5), node.input(9));
}

Values decoderMaskedAttention(const OnnxNode& node) {
  Heads in = multiHeadInputs(node, node.input(10));
  remember(in, node.input(5), node.input(6), node.scalarInput(7));
  return attendToBeams(node, in, node.input(3), node.input(4), node.input(9));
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
    {"com.microsoft.DecoderMaskedMultiHeadAttention", 1, decoderMaskedAttention,
     "T T? T? int32? T? T? T? int32? int32? int32? T? -> 4 | T: floats bf16",
     "num_heads:int! scale:float mask_filter_value:float past_present_share_buffer:int "
     "output_qk:int"},
};

}  // namespace

OpTable microsoftAttentionOps() { return kOps; }

}  // namespace regrad::onnx
