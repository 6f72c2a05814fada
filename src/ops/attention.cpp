#include "ops/attention.hpp"

#include <cmath>

#include "ops/batch.hpp"
#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

Value swapHeads(Value x) { return transpose(x, {0, 2, 1, 3}); }

bool isGradient(const Node& node) {
  return node.is(kAttentionGrad) || node.is(kDropoutAttentionGrad);
}

std::optional<WeightDropout> dropoutOf(const Node& node) {
  if (!node.is(kDropoutAttention) && !node.is(kDropoutAttentionGrad)) return std::nullopt;
  const size_t first = isGradient(node) ? 5 : 4;
  return WeightDropout{node.input(first), node.integer("stream"), node.dims(),
                       node.input(first + 1), node.input(first + 2)};
}

/// In 16 bits, the rounding of a factor such as 1 / 0.9 would bias all weights alike.
DType factorType(DType weights) { return weights == DType::float64 ? weights : DType::float32; }

/// The operands and the weights, with the heads before the length.
struct Parts {
  explicit Parts(const Node& node)
      : q(swapHeads(node.input(0))),
        k(swapHeads(node.input(1))),
        v(swapHeads(node.input(2))),
        scale(node.real("scale")) {
    const Value mask = node.input(3);
    const Value scores = cast(matmul(q, transposeMatrix(k)), mask.dtype()) * scale;
    const Void safe{node.integer("safe")};
    exact = safe == Void::masked ? maskedSoftmax(scores, mask) : softmax(scores + mask, -1);
    if (safe == Void::anyNan) exact = select(isNan(exact), 0, exact);
    weights = cast(exact, q.dtype());
    if (const std::optional<WeightDropout> dropout = dropoutOf(node)) {
      kept = randomUniform(dropout->key, dropout->stream, dropout->shape) >= dropout->ratio;
      factor = dropout->factor;
    }
  }

  /// Dropout is its own gradient.
  Value dropped(Value x) const {
    return kept ? select(kept, cast(cast(x, factor.dtype()) * factor, x.dtype()), 0) : x;
  }

  /// Of the weights after dropout.
  Value weightsGradient(Value dy) const { return matmul(swapHeads(dy), transposeMatrix(v)); }

  Value scoresGradient(Value dy) const {
    return make(kSoftmaxGrad, {cast(dropped(weightsGradient(dy)), exact.dtype()), exact});
  }

  Value factorGradient(Value dy) const {
    const Value terms = cast(select(kept, weightsGradient(dy) * weights, 0), factor.dtype());
    return reshape(sum(terms, {0, 1, 2, 3}), {});
  }

  Value q, k, v, weights;
  Value exact;         ///< the weights in the type of the mask
  Value kept, factor;  ///< absent without dropout
  double scale;
};

Values expand(const Node& node) {
  const Parts parts(node);
  return {swapHeads(matmul(parts.dropped(parts.weights), parts.v))};
}

Values expandGrad(const Node& node) {
  const Parts parts(node);
  const Value ds = cast(parts.scoresGradient(node.input(4)) * parts.scale, node.dtype());
  return {
      swapHeads(matmul(ds, parts.k)), swapHeads(matmul(transposeMatrix(ds), parts.q)),
      swapHeads(matmul(transposeMatrix(parts.dropped(parts.weights)), swapHeads(node.input(4))))};
}

// Few masks and factors are trained, and the gradient of any other is never computed.
Values gradient(const Node& node, const Values& g) {
  const Parts parts(node);
  Values inputs = node.inputs();
  inputs.insert(inputs.begin() + 4, g[0]);
  Values gradients = node.graph().add(parts.kept ? kDropoutAttentionGrad : kAttentionGrad, inputs,
                                      node.attributes(), node.dims());
  gradients.push_back(sumTo(parts.scoresGradient(g[0]), node.input(3).shape()));
  if (parts.kept) gradients.insert(gradients.end(), {Value(), Value(), parts.factorGradient(g[0])});
  return gradients;
}

Types infer(const Node& node) {
  const Value q = node.input(0), k = node.input(1), v = node.input(2), mask = node.input(3);
  const Shape scores = {q.dim(0), q.dim(2), q.dim(1), k.dim(1)};
  const auto stretches = [](Dim from, Dim to) { return from == 1 || mayEqual(from, to); };
  const Dim heads = node.has("group") ? floorDiv(q.dim(2), node.integer("group")) : q.dim(2);
  if (!mayEqual(k.shape(), {q.dim(0), k.dim(1), heads, q.dim(3)}) ||
      !mayEqual(v.shape(), {q.dim(0), k.dim(1), heads, v.dim(3)}) ||
      !(node.has("cuts") || std::ranges::equal(mask.shape(), scores, stretches))) {
    fail("queries {}, keys {}, values {} and a mask {} do not go together", toString(q.shape()),
         toString(k.shape()), toString(v.shape()), toString(mask.shape()));
  }
  if (const std::optional<WeightDropout> dropout = dropoutOf(node)) {
    require(std::ranges::equal(dropout->shape, scores, stretches) &&
                dropout->key.type() == Type{DType::int64, {2}} &&
                dropout->ratio.type() == Type{DType::float32, {}} &&
                dropout->factor.type() == Type{factorType(q.dtype()), {}},
            "the dropout does not fit the weights of its attention");
  }
  const auto forEachHead = [&](Value x) {
    return node.has("group") ? Type{x.dtype(), {x.dim(0), x.dim(1), q.dim(2), x.dim(3)}} : x.type();
  };
  if (isGradient(node)) return {q.type(), forEachHead(k), forEachHead(v)};
  return {{q.dtype(), {q.dim(0), q.dim(1), q.dim(2), v.dim(3)}}};
}

Values expandMaskedSoftmax(const Node& node) {
  const Value mask = node.input(1);
  const Value isBlind = equal(reduceMax(mask, {-1}), -HUGE_VAL);
  return {select(isBlind, 0, softmax(node.input(0) + select(isBlind, 0, mask), -1))};
}

Values maskedSoftmaxGradient(const Node& node, const Values& g) {
  const Value gradient = make(kSoftmaxGrad, {g[0], node.output()});
  return {sumTo(gradient, node.input(0).shape()), sumTo(gradient, node.input(1).shape())};
}

}  // namespace

const Primitive kMaskedSoftmax = {
    .name = "masked_softmax",
    .infer =
        [](const Node& node) {
          const Value scores = node.input(0);
          return Types{{scores.dtype(), broadcastShapes(scores.shape(), node.input(1).shape())}};
        },
    .expand = expandMaskedSoftmax,
    .gradient = {"MaskedSoftmaxGradOp", maskedSoftmaxGradient},
    .batch = batchRows,
};

Value maskedSoftmax(Value scores, Value mask) {
  const int64_t rank = std::max(scores.rank(), mask.rank());
  return make(kMaskedSoftmax, {withRank(scores, rank), withRank(mask, rank)});
}

const Primitive kAttention = {
    .name = "attention",
    .infer = infer,
    .expand = expand,
    .gradient = {"AttentionGradOp", gradient},
};

const Primitive kAttentionGrad = {.name = "attention_grad", .infer = infer, .expand = expandGrad};

const Primitive kDropoutAttention = {
    .name = "dropout_attention",
    .infer = infer,
    .expand = expand,
    .gradient = {"DropoutAttentionGradOp", gradient},
};

const Primitive kDropoutAttentionGrad = {
    .name = "dropout_attention_grad",
    .infer = infer,
    .expand = expandGrad,
};

Value fusedAttention(Value q, Value k, Value v, Value mask, double scale, Void safe,
                     const std::optional<WeightDropout>& dropout, bool mayRound) {
  Values inputs = {swapHeads(q), swapHeads(k), swapHeads(v), withRank(mask, 4)};
  Attributes attributes = {{"scale", scale}, {"safe", static_cast<int64_t>(safe)}};
  if (mayRound) attributes.emplace_back(kMayRound, int64_t{1});
  if (!dropout) return swapHeads(make(kAttention, inputs, attributes));
  inputs.insert(inputs.end(),
                {dropout->key, dropout->ratio, cast(dropout->factor, factorType(q.dtype()))});
  attributes.emplace_back("stream", dropout->stream);
  return swapHeads(make(kDropoutAttention, inputs, attributes, dropout->shape));
}

}  // namespace regrad::ops
