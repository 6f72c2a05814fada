#include "onnx/lower/lowerings/activations.hpp"
#include "onnx/lower/lowerings/elements.hpp"
#include "ops/ctc.hpp"

// The ops of Graphcore's PopART that are not tied to its hardware. Its Resize is in resizing.cpp.

namespace regrad::onnx {
namespace {

template <Scalar Function>
Value binary(const OnnxNode& node) {
  return apply(Function, {node.input(0), node.input(1)});
}

Value scale(const OnnxNode& node) {
  return cast(asReal(node.input(0)) * node.real("scale", 1), node.input(0).dtype());
}

/// Axes beyond the list of strides are kept whole.
Value subsampleOp(const OnnxNode& node) {
  const Value x = node.input(0);
  Ints strides = node.ints("strides");
  require(std::ssize(strides) <= x.rank(), "it has {} strides for {} axes", strides.size(),
          x.rank());
  for (const int64_t stride : strides)
    require(stride > 0, "a stride of {} is not positive", stride);
  strides.resize(x.rank(), 1);
  return subsample(x, strides);
}

Value reverseOp(const OnnxNode& node) {
  Value x = node.input(0);
  for (const int64_t axis : node.ints("dimensions")) x = reverse(x, axis);
  return x;
}

/// Also gives the mean and the inverse deviation of each group of each sample, as vectors.
Values groupNorm(const OnnxNode& node) {
  const Value x = widened(node.input(0));
  requireRank("the input", x, 2);
  const int64_t groups = node.integer("num_groups");
  require(groups > 0 && (!x.dim(1).isStatic() || x.dim(1).get() % groups == 0),
          "num_groups is {}, which does not divide the channels", groups);
  const Dim length = floorDiv(x.dim(1), groups) * countOf(subShape(x.shape(), 2, x.rank()));
  const Value rows = reshape(x, {x.dim(0), groups, length});
  const double epsilon = node.real("epsilon", 1e-5F);
  const auto parameter = [&](size_t i, const std::string& what) {
    return alongAxis(widened(expectShape(node.input(i), {x.dim(1)}, what)), 1, x.rank());
  };
  const Value unit = reshape(normalize(rows, epsilon), x.shape());
  const auto [mean, variance] = moments(rows, 2, 3);
  Values results = {unit * parameter(1, "the scale") + parameter(2, "the bias"), flattened(mean),
                    flattened(1 / sqrt(variance + epsilon))};
  for (Value& result : results) result = cast(result, node.input(0).dtype());
  return results;
}

/// The row-major positions in input 0 of the box that a dynamic slice covers. It wraps round at the
/// ends. Gathering by these needs no new plan for a new offset, as a slice would.
Value boxPositions(const OnnxNode& node) {
  const Value x = node.input(0);
  const Ints axes = *node.axes(node.inputs().size(), x.rank());
  const Ints sizes = node.ints("sizes");
  require(sizes.size() == axes.size(), "it has {} sizes for {} axes", sizes.size(), axes.size());
  const Value starts =
      expectShape(cast(flattened(node.input(1)), DType::int64), {std::ssize(axes)}, "the index");
  Value positions = node.graph().scalar(Dim(0));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t i = std::ranges::find(axes, axis) - axes.begin();
    const Value size = numberLike(positions, x.dim(axis));
    Value at = iota(node.graph(), i < std::ssize(axes) ? sizes[i] : x.dim(axis), axis, x.rank());
    if (i < std::ssize(axes)) at = apply(Scalar::mod, {at + sliceAxis(starts, 0, i, 1), size});
    positions = positions * size + at;
  }
  return positions;
}

/// A third input only lends its shape, which may leave out axes of size 1.
Value dynamicSlice(const OnnxNode& node) {
  const Value box = take(flattened(node.input(0)), boxPositions(node), 0);
  return node.input(2) ? reshape(box, node.input(2).shape()) : box;
}

/// Without a third input, the box is set to zero.
template <Combine How>
Value dynamicUpdate(const OnnxNode& node) {
  const Value x = node.input(0);
  const Value box = boxPositions(node);
  const Value updates =
      node.input(2) ? reshape(node.input(2), box.shape()) : broadcast(zeroLike(x), box.shape());
  return reshape(scatter(flattened(x), flattened(box), flattened(updates), 0, How), x.shape());
}

/// A mean divides by `count`.
Value reduceLosses(const OnnxNode& node, Value losses, Value count) {
  const Values reductions = {total(losses) / cast(count, losses.dtype()), total(losses), losses};
  return reductions[node.choice("reduction", {"Mean", "Sum", "None"})];
}

Value reduceLosses(const OnnxNode& node, Value losses) {
  return reduceLosses(node, losses, node.graph().scalar(countOf(losses.shape())));
}

Value identityLoss(const OnnxNode& node) {
  return cast(reduceLosses(node, widened(node.input(0))), node.input(0).dtype());
}

Value l1Loss(const OnnxNode& node) {
  const Value losses = node.real("lambda") * abs(widened(node.input(0)));
  return cast(reduceLosses(node, losses), node.input(0).dtype());
}

/// The classes are on the last axis. A probability counts as at least PopART's epsilon.
Value negativeLogLikelihood(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the probabilities", x, 1);
  const Shape samples = subShape(x.shape(), 0, x.rank() - 1);
  const Value given = cast(expectShape(node.input(1), samples, "the labels"), DType::int64);
  const Value counted = node.has("ignoreIndex") ? ~equal(given, node.integer("ignoreIndex"))
                                                : full(node.graph(), samples, 1, DType::boolean);
  const Value used = select(counted, given, 0);
  const Value labels = check(used, (used >= 0) & (used < numberLike(used, x.dim(-1))),
                             "the label {} is out of range");
  Value picked = widened(reshape(gather(x, unsqueeze(labels, {-1}), -1), samples));
  if (!node.flag("inputIsLogProbability")) {
    picked = log(maximum(picked, x.dtype() == DType::float16 ? 6.104e-5 : 1e-7));
  }
  const Value count = maximum(total(cast(counted, DType::int64)), 1);
  return cast(reduceLosses(node, select(counted, -picked, 0), count), x.dtype());
}

/// The second result is the gradient of each sample's loss. A mean is of the losses per label.
Values ctc(const OnnxNode& node) {
  const Value logProbs = tag(widened(node.input(0)), node.proto().inputs[0]);
  Value losses =
      ctcLoss(logProbs, node.input(1), node.input(2), node.input(3), node.integer("blank"));
  if (node.flag("zeroInfinity")) losses = select(isInf(losses), 0, losses);
  const Value slopes = gradientOf(losses, {logProbs})[0];
  if (node.text("reduction") == "Mean") {
    losses = losses / maximum(cast(node.input(3), losses.dtype()), 1);
  }
  const DType given = node.input(0).dtype();
  const DType dtype = node.integer("outDataType") == 0 ? given : node.dtype("outDataType", given);
  return {cast(reduceLosses(node, losses), dtype), cast(slopes, dtype)};
}

constexpr std::string_view kFloat = "T | T: floats bf16";
constexpr std::string_view kAny = "T | T: all bf16";
constexpr std::string_view kBox = "axes:ints! sizes:ints! noOverlap:int";

constexpr Op kOps[] = {
    {"ai.graphcore.Log1p", 1, plain<log1p>, kFloat},
    {"ai.graphcore.Expm1", 1, plain<expm1>, kFloat},
    {"ai.graphcore.Round", 1, plain<round>, kFloat},
    {"ai.graphcore.Gelu", 1, plain<tanhGelu>, kFloat},
    {"ai.graphcore.GeluErf", 1, plain<gelu>, kFloat},
    {"ai.graphcore.Swish", 1, plain<silu>, kFloat},
    {"ai.graphcore.Scale", 1, scale, "T | T: numbers bf16", "scale:float"},
    {"ai.graphcore.Atan2", 1, binary<Scalar::atan2>, "T T | T: floats bf16"},
    {"ai.graphcore.Fmod", 1, binary<Scalar::fmod>, "T T | T: numbers bf16"},
    {"ai.graphcore.Remainder", 1, binary<Scalar::mod>, "T T | T: numbers bf16"},
    {"ai.graphcore.GroupNormalization", 1, groupNorm, "T T T -> 3 | T: floats bf16",
     "num_groups:int! epsilon:float"},

    {"ai.graphcore.Detach", 1, plain<stopGradient>, kAny},
    {"ai.graphcore.Subsample", 1, subsampleOp, kAny, "strides:ints!"},
    {"ai.graphcore.Reverse", 1, reverseOp, kAny, "dimensions:ints"},
    {"ai.graphcore.DynamicSlice", 1, dynamicSlice, "T integers T? | T: all bf16", kBox},
    {"ai.graphcore.DynamicUpdate", 1, dynamicUpdate<Combine::replace>, "T integers T | T: all bf16",
     kBox},
    {"ai.graphcore.DynamicAdd", 1, dynamicUpdate<Combine::add>, "T integers T | T: numbers bf16",
     kBox},
    {"ai.graphcore.DynamicZero", 1, dynamicUpdate<Combine::replace>, "T integers | T: all bf16",
     kBox},

    {"ai.graphcore.IdentityLoss", 1, identityLoss, kFloat, "reduction:string!"},
    {"ai.graphcore.L1", 1, l1Loss, kFloat, "lambda:float! reduction:string!"},
    {"ai.graphcore.Nll", 1, negativeLogLikelihood, "T integers | T: floats bf16",
     "reduction:string! ignoreIndex:int inputIsLogProbability:int"},
    {"ai.graphcore.Ctc", 1, ctc,
     "T integers integers integers -> 2 | T: floats bf16 | outDataType: floats bf16",
     "reduction:string! blank:int outDataType:int zeroInfinity:int "
     "enableReducedClassesInLabel:int"},
};

}  // namespace

OpTable graphcoreOps() { return kOps; }

}  // namespace regrad::onnx
