#include "ops/norms.hpp"

#include "ops/batch.hpp"
#include "ops/composite.hpp"
#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

Value centred(const Node& node, Value x) {
  return node.integer("centre") != 0 ? x - mean(x, {-1}) : x;
}

Value deviation(const Node& node, Value d) {
  return sqrt(mean(d * d, {-1}) + node.real("epsilon"));
}

Values expandNormalize(const Node& node) {
  const Value d = centred(node, widened(node, 0));
  return {cast(d / deviation(node, d), node.dtype())};
}

// With y = d / s: dy = (dd - y mean(y dd)) / s, a symmetric map, and so is centring.
// The statistics are computed from x again: saved ones would be constants to a second derivative.
Values expandNormalizeGrad(const Node& node) {
  const Value g = widened(node, 0);
  const Value d = centred(node, widened(node, 1));
  const Value y = d / deviation(node, d);
  return {cast((centred(node, g) - y * mean(g * y, {-1})) / deviation(node, d), node.dtype())};
}

Ints axesOf(const Node& node) { return sequence(node.integer("begin"), node.integer("end")); }

Types inferMoments(const Node& node) {
  Type type = likeFloatInput(node)[0];
  require(node.integer("begin") >= 0 && node.integer("end") <= std::ssize(type.shape),
          "the axes of the statistics are out of range");
  for (const int64_t axis : axesOf(node)) type.shape[axis] = 1;
  return {type, type};
}

Values expandMoments(const Node& node) {
  const Value x = widened(node, 0);
  const Value centre = mean(x, axesOf(node));
  return {cast(centre, node.dtype()), cast(mean(square(x - centre), axesOf(node)), node.dtype())};
}

// The variance does not vary with the mean, since the deviations add up to zero.
Values momentsGradient(const Node& node, const Values& g) {
  const Value x = node.input(0);
  const Value wide = widened(node, 0);
  const Value count = numberLike(wide, countOf(permuted(x.shape(), axesOf(node))));
  const auto each = [&](Value total) { return cast(cast(total, wide.dtype()) / count, x.dtype()); };
  if (!g[1]) return {broadcast(each(g[0]), x.shape())};
  const Value spread = (x - node.output(0)) * (each(g[1]) * 2);
  return {g[0] ? spread + each(g[0]) : spread};
}

Values batchMoments(const Node& node, const Batch& batch) {
  const Lifted lifted(node, batch, node.integer("begin") != 0);
  const Moments all = moments(lifted.input(0), lifted.axis(node.integer("begin")),
                              lifted.axis(node.integer("end")));
  return {all.mean, all.variance};
}

}  // namespace

const Primitive kNormalize = {
    .name = "normalize",
    .infer = likeFloatInput,
    .expand = expandNormalize,
    .gradient = {"NormalizeGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{make(kNormalizeGrad, {g[0], node.input(0)}, node.attributes())};
                 }},
    .batch = batchRows,
};

const Primitive kNormalizeGrad = {
    .name = "normalize_grad",
    .infer = likeFloatInput,
    .expand = expandNormalizeGrad,
    .batch = batchRows,
};

const Primitive kMoments = {
    .name = "moments",
    .infer = inferMoments,
    .expand = expandMoments,
    .gradient = {"MomentsGradOp", momentsGradient},
    .batch = batchMoments,
};

Value normalize(Value x, double epsilon, bool centre) {
  return make(kNormalize, {x}, {{"epsilon", epsilon}, {"centre", int64_t{centre}}});
}

Moments moments(Value x, int64_t begin, int64_t end) {
  const Values results = x.graph().add(kMoments, {x}, {{"begin", begin}, {"end", end}});
  return {results[0], results[1]};
}

}  // namespace regrad::ops
