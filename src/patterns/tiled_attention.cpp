#include "ops/tiled_attention.hpp"

#include "ops/attention.hpp"
#include "patterns/mask_bounds.hpp"
#include "patterns/match.hpp"
#include "patterns/tables.hpp"

// The gradient asks for the same forward node as the forward pass did, and so gets its result and
// its statistics. Likewise, all layers share the work on one mask.

namespace regrad::rewrites {
namespace {

using namespace ops;

/// A library compiles a kernel for each shape, so few lengths should reach it.
Value paddedToTiles(Value x, int64_t axis, double filler = 0) {
  Shape spare = x.shape();
  spare[axis] = roundUp(x.sizes()[axis], kAttentionTile) - x.sizes()[axis];
  return spare[axis] == 0 ? x : concat({x, full(x.graph(), spare, filler, x.dtype())}, axis);
}

/// What the kernels get of an attention's mask.
class TiledMask {
 public:
  explicit TiledMask(const Node& node) : isSafe_(node.integer("safe") != 0) {
    // Beside these, the weight of a key is 0.
    constexpr double kGap = 1e4, kHidden = -30000, kLeastHalf = -65504;
    const int64_t queries = node.input(0).sizes()[1], keys = node.input(1).sizes()[1];
    Value given = node.input(3);
    const auto [earlier, later] = boundsOfMask(given, queries, keys);
    isCausal = queries == keys && later.high <= std::max(kLeastHalf, earlier.low - kGap);
    const double low = std::min(earlier.low, isCausal ? HUGE_VAL : later.low);
    const double high = std::max(earlier.high, later.high);
    const bool isFinite = std::isfinite(high - low), isUniform = isFinite && low == high;
    added = node.graph().scalar(0, given.dtype());
    if (isUniform && (isCausal || keys % kAttentionTile == 0)) return;

    // Only the logarithm of each row's sum is kept, which a huge mask would round away. So each row
    // is shifted until its greatest element is 0.
    if (given.is(kBroadcast)) given = given.operand(0);
    const Value wide = cast(given, DType::float32), top = reduceMax(wide, {3});
    const Value sees = abs(top) < HUGE_VAL;
    const Value shifted = cast(select(sees, maximum(wide - top, kHidden), 0), given.dtype());
    Shape shape = {given.dim(0), given.dim(1), given.dim(2), keys};
    added = paddedToTiles(broadcast(shifted, shape), 3, kHidden);
    std::tie(shape[2], shape[3]) = std::pair(queries, added.dim(3));
    added = paddedToTiles(broadcast(added, shape), 2);
    if (!isFinite) sees_ = transpose(sees, {0, 2, 1, 3});
  }

  /// Of y or dy. A row whose mask has no finite greatest element has weights of NaN, or else of 0.
  Value blanked(Value x) const { return sees_ ? select(sees_, x, isSafe_ ? 0.0 : NAN) : x; }

  bool isCausal;
  Value added;

 private:
  bool isSafe_;
  Value sees_;
};

/// The 16-bit tensor that `x` is, or is widened from; or none. ONNX's own attention widens them
/// all.
Value inHalves(Value x) {
  if (isHalf(x.dtype())) return x;
  if (!x.is(kReshape) && !isStridedView(x.node())) {
    const Value narrow = x.dtype() == DType::float32 ? argumentOf(Scalar::cast, x) : Value();
    return narrow && isHalf(narrow.dtype()) ? narrow : Value();
  }
  const Value inner = inHalves(x.operand(0));
  return inner ? x.graph().addLike(x.node(), {inner}, x.node().dims())[0] : Value();
}

Replacement inTiles(const Node& node, const std::function<bool(const Node&)>& hasKernel) {
  const bool isGradient = node.types().size() > 1;
  const Value q = inHalves(node.input(0)), k = inHalves(node.input(1)), v = inHalves(node.input(2));
  const Value dy = isGradient ? inHalves(node.input(4)) : q;
  for (const Value x : {q, k, v, dy}) {
    // Below half a tile, the weights take about as much memory as the operands, and padding more.
    if (!x || x.dtype() != q.dtype() || x.count() == 0 || x.sizes()[1] < kAttentionTile / 2)
      return std::nullopt;
  }
  const TiledMask mask(node);
  Values inputs = {paddedToTiles(q, 1), paddedToTiles(k, 1), paddedToTiles(v, 1), mask.added};
  Attributes attributes = {{"scale", node.real("scale")}, {"causal", int64_t{mask.isCausal}}};
  Value factor;  // one that only the run knows
  if (node.has("stream")) {
    const auto dropout = node.inputs().end() - 3;
    const std::optional<double> known = uniformValue(dropout[2]);
    if (!known) factor = dropout[2];
    inputs.insert(inputs.end(), {dropout[0], dropout[1]});
    attributes.emplace_back("stream", node.integer("stream"));
    attributes.emplace_back("factor", known.value_or(1));
  }
  const auto finished = [&](Value x) {
    return mask.blanked(factor ? cast(cast(x, factor.dtype()) * factor, x.dtype()) : x);
  };

  Values results = node.graph().add(kTiledAttention, inputs, attributes, node.dims());
  if (!hasKernel(results[0].node())) return std::nullopt;
  if (!isGradient) return cast(finished(sliceAxis(results[0], 1, 0, q.dim(1))), node.dtype());
  inputs.insert(inputs.begin() + 4, {results[0], results[1], paddedToTiles(finished(dy), 1)});
  results = node.graph().add(kTiledAttentionGrad, inputs, attributes, node.dims());
  if (!hasKernel(results[0].node())) return std::nullopt;
  for (size_t i = 0; i < 3; ++i)
    results[i] = cast(sliceAxis(results[i], 1, 0, node.input(i).dim(1)), node.dtype());
  return results;
}

}  // namespace

Pattern tiledAttention(std::function<bool(const Node&)> hasKernel) {
  return {"TileAttention",
          Pattern::Use::byDefault,
          {&kAttention, &kAttentionGrad, &kDropoutAttention, &kDropoutAttentionGrad},
          [hasKernel = std::move(hasKernel)](const Node& node) { return inTiles(node, hasKernel); },
          "Gives 16-bit attention to a GPU's fused kernels, with a causal mask as a rule"};
}

}  // namespace regrad::rewrites
