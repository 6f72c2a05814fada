#include "patterns/attention.hpp"

#include "ops/attention.hpp"
#include "patterns/match.hpp"
#include "patterns/tables.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

/// `value` without the numbers that it is multiplied or divided by, which go into `scale`.
Value unscaled(Value value, double& scale) {
  const auto take = [&](Value x, Value factor) {
    const std::optional<double> number = uniformValue(factor);
    if (!number || x.shape() != value.shape()) return Value();
    scale *= isScalar(value, Scalar::div) ? 1 / *number : *number;
    return x;
  };
  const Value inner = isScalar(value, Scalar::div) ? take(value.operand(0), value.operand(1))
                                                   : eitherWay(Scalar::mul, value, take);
  return inner ? unscaled(inner, scale) : value;
}

Value transposedBack(Value x) { return isTransposedMatrix(x) ? x.operand(0) : transposeMatrix(x); }

/// x[batch, length, heads, width] with one of each run of equal heads, if it is made by repeating.
Value unrepeated(Value x) {
  static const Ints swap = {0, 2, 1, 3};
  if (!x.is(kTranspose) || x.node().ints("perm") != swap || !x.operand(0).is(kReshape)) return {};
  const Value copies = x.operand(0).operand(0);
  if (!copies.is(kBroadcast) || copies.rank() != 5) return {};
  const Dim heads = copies.dim(1);
  if (copies.operand(0).shape() != Shape{x.dim(0), heads, 1, x.dim(1), x.dim(3)}) return {};
  return transpose(reshape(copies.operand(0), {x.dim(0), heads, x.dim(1), x.dim(3)}), swap);
}

/// The dropout that makes `weights`, which then become those before it.
std::optional<WeightDropout> takeDropout(Value& weights) {
  if (!isScalar(weights, Scalar::select) || !isNumber(weights.operand(2), 0)) return std::nullopt;
  const Value ratio = argumentOf(Scalar::lessEqual, weights.operand(0));
  if (!ratio || ratio.rank() != 0) return std::nullopt;
  const Value numbers = weights.operand(0).operand(1);
  // A reshape, as batching leaves one, moves no number.
  const Value drawn = numbers.is(kReshape) ? numbers.operand(0) : numbers;
  if (!drawn.is(kRandom)) return std::nullopt;

  // A factor that rounds to 1 has been simplified away.
  Value before = weights.operand(1), factor = weights.graph().scalar(1, weights.dtype());
  if (isScalar(before, Scalar::mul) && before.operand(1).rank() == 0) {
    factor = before.operand(1);
    before = before.operand(0);
  }
  Shape shape = numbers.shape();
  if (before.shape() != shape) return std::nullopt;
  if (shape.size() == 3) shape.insert(shape.begin() + 1, Dim(1));
  weights = before;
  return WeightDropout{drawn.operand(0), drawn.node().integer("stream"), shape, ratio, factor};
}

}  // namespace

Pattern sharedHeads(std::function<bool(const Node&)> hasKernel) {
  const auto share = [hasKernel = std::move(hasKernel)](const Node& node) -> Replacement {
    const Value k = unrepeated(node.input(1)), v = unrepeated(node.input(2));
    if (!k || !v || k.dim(2) != v.dim(2) || node.has("group")) return std::nullopt;
    const Shape heads = {node.input(0).dim(2), k.dim(2)};
    if (!isStatic(heads) || heads[1] == 0 || heads[0] == 0) return std::nullopt;
    Values inputs = node.inputs();
    inputs[1] = k;
    inputs[2] = v;
    Attributes attributes = node.attributes();
    attributes.emplace_back("group", heads[0].get() / heads[1].get());
    Values shared = node.graph().add(node.op(), inputs, attributes, node.dims());
    if (!hasKernel(shared[0].node())) return std::nullopt;
    return shared;
  };
  return {"ShareRepeatedHeads",
          Pattern::Use::byDefault,
          {&kAttention, &kAttentionGrad, &kDropoutAttention, &kDropoutAttentionGrad},
          share,
          "Lets attention read grouped keys and values where they are, with no copy for each head"};
}

// Mixed precision and many 16-bit exports widen the scores and narrow the weights again. The fused
// kernels keep both in float32, so those casts are passed over, and the mask keeps its type.
Replacement recogniseAttention(const Node& node) {
  const auto uncast = [&](Value x) {
    const Value before = isHalf(node.dtype()) ? argumentOf(Scalar::cast, x) : Value();
    return before && isFloat(before.dtype()) ? before : x;
  };
  Value weights = uncast(node.input(0));
  if (weights.is(kBroadcast)) weights = uncast(weights.operand(0));
  const int64_t rank = weights.rank();
  if (rank < 3 || rank > 4 || node.input(1).rank() != rank) return std::nullopt;
  const std::optional<WeightDropout> dropout = takeDropout(weights);
  if (dropout) weights = uncast(weights);
  const bool dropsNan = isScalar(weights, Scalar::select) && isNumber(weights.operand(1), 0) &&
                        argumentOf(Scalar::isNan, weights.operand(0)) == weights.operand(2);
  if (dropsNan) weights = uncast(weights.operand(2));
  const bool isMasked = weights.is(kMaskedSoftmax);
  if (!isMasked && !weights.is(kSoftmax)) return std::nullopt;
  const Void safe = dropsNan ? Void::anyNan : isMasked ? Void::masked : Void::none;

  const Value scores = uncast(weights.operand(0));
  Value mask = node.graph().scalar(0, node.dtype());
  double scale = 1;
  const auto productIn = [&](Value x, Value added) {
    scale = 1;
    const Value product = unscaled(uncast(unscaled(x, scale)), scale);
    if (!product.is(kMatmul) || product.dtype() != node.dtype() || product.rank() != rank ||
        product.operand(1).rank() != rank) {
      return Value();
    }
    mask = added;
    return product;
  };
  Value product = productIn(scores, isMasked ? weights.operand(1) : mask);
  if (!product && !isMasked) product = eitherWay(Scalar::add, scores, productIn);
  // Filling with -infinity is adding it.
  for (const size_t open : {1, 2}) {
    if (product || isMasked || !isScalar(scores, Scalar::select)) break;
    const Value hidden = node.graph().scalar(-HUGE_VAL, scores.dtype());
    if (!isNumber(scores.operand(3 - open), -HUGE_VAL)) continue;
    const Value isSeen = open == 1 ? scores.operand(0) : ~scores.operand(0);
    product = productIn(scores.operand(open), select(isSeen, 0, hidden));
  }
  if (!product || !mayEqual(product.shape(), weights.shape())) return std::nullopt;
  if (const Value narrow = argumentOf(Scalar::cast, mask); narrow && narrow.dtype() == node.dtype())
    mask = narrow;
  if (mask.dtype() != node.dtype() && mask.dtype() != DType::float32) return std::nullopt;

  // Dynamic sizes that are not known to be equal may yet stretch one another.
  const auto heads = [&](Value x, Dim length) {
    Shape shape = node.shape();
    std::tie(shape[rank - 2], shape[rank - 1]) = std::pair(length, x.dim(-1));
    return rank == 4 ? broadcast(x, shape) : unsqueeze(broadcast(x, shape), {1});
  };
  const Value v = node.input(1);
  const Value q = heads(unscaled(product.operand(0), scale), node.shape()[rank - 2]);
  const Value k =
      heads(unscaled(transposedBack(unscaled(product.operand(1), scale)), scale), v.dim(-2));
  if (mask.rank() == 3) mask = unsqueeze(mask, {1});
  return reshape(
      fusedAttention(q, k, heads(v, v.dim(-2)), mask, scale, safe, dropout, node.has(kMayRound)),
      node.shape());
}

}  // namespace regrad::rewrites
