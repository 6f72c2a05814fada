#include "ops/softmax.hpp"

#include "ops/batch.hpp"
#include "ops/composite.hpp"
#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

/// Softmax is unchanged by a shift, so holding the maximum constant is right to every order.
Value shifted(const Node& node) {
  const Value x = widened(node, 0);
  return x - stopGradient(reduceMax(x, {-1}));
}

Values expandSoftmax(const Node& node) {
  const Value e = exp(shifted(node));
  return {cast(e / sum(e, {-1}), node.dtype())};
}

Values expandSoftmaxGrad(const Node& node) {
  const Value g = widened(node, 0);
  const Value y = widened(node, 1);
  return {cast(y * (g - sum(g * y, {-1})), node.dtype())};
}

Values expandLogSoftmax(const Node& node) {
  const Value x = shifted(node);
  // The greatest term of the sum is 1, and would round the small ones away.
  const Value greatest = cast(equal(x, 0), x.dtype());
  const Value others = sum(exp(x) - greatest, {-1}) + (sum(greatest, {-1}) - 1);
  return {cast(x - log1p(others), node.dtype())};
}

Types inferCrossEntropy(const Node& node) {
  Shape shape = likeFloatInput(node)[0].shape;
  shape.back() = 1;
  const Value labels = node.input(1);
  if (labels.dtype() != DType::int64 || !mayEqual(labels.shape(), shape)) {
    fail("logits of shape {} do not go with labels of {}", toString(node.input(0).shape()),
         toString(labels.type()));
  }
  return {{node.has("classes") ? DType::float32 : node.input(0).dtype(), shape}};
}

Value logitsOf(const Node& node, size_t input) {
  const Value x = node.input(input);
  if (!node.has("classes")) return x;
  return cast(sliceAxis(x, -1, 0, node.integer("classes")), DType::float32);
}

Values expandCrossEntropyGrad(const Node& node) {
  const Value logits = logitsOf(node, 1);
  const Value classes = iota(node.graph(), logits.dim(-1), -1, logits.rank());
  const Value g =
      node.input(0) * (softmax(logits, -1) - cast(equal(classes, node.input(2)), logits.dtype()));
  if (!node.has("classes")) return {g};
  return {pad(cast(g, node.dtype()), Shape(g.rank(), 0), node.shape(), Ints(g.rank(), 1))};
}

Value onAxis(const Primitive& op, Value x, int64_t axis) {
  return moveAxis(make(op, {moveAxis(x, axis, -1)}), -1, axis);
}

}  // namespace

const Primitive kSoftmax = {
    .name = "softmax",
    .infer = likeFloatInput,
    .expand = expandSoftmax,
    .gradient = {"SoftmaxGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{make(kSoftmaxGrad, {g[0], node.output()})};
                 }},
    .batch = batchRows,
};

const Primitive kSoftmaxGrad = {
    .name = "softmax_grad",
    .infer = likeFloatInput,
    .expand = expandSoftmaxGrad,
    .batch = batchRows,
};

const Primitive kLogSoftmax = {
    .name = "log_softmax",
    .infer = likeFloatInput,
    .expand = expandLogSoftmax,
    .gradient = {"LogSoftmaxGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{g[0] - exp(node.output()) * sum(g[0], {-1})};
                 }},
    .batch = batchRows,
};

const Primitive kCrossEntropy = {
    .name = "cross_entropy",
    .infer = inferCrossEntropy,
    .expand =
        [](const Node& node) {
          return Values{-gather(logSoftmax(logitsOf(node, 0), -1), node.input(1), -1)};
        },
    .gradient = {"CrossEntropyGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{make(kCrossEntropyGrad, {g[0], node.input(0), node.input(1)}), {}};
                 }},
    .batch = batchRows,
};

const Primitive kCrossEntropyGrad = {
    .name = "cross_entropy_grad",
    .infer = [](const Node& node) { return Types{node.input(1).type()}; },
    .expand = expandCrossEntropyGrad,
    .batch = batchRows,
};

Value softmax(Value x, int64_t axis) { return onAxis(kSoftmax, x, axis); }
Value logSoftmax(Value x, int64_t axis) { return onAxis(kLogSoftmax, x, axis); }
Value crossEntropy(Value logits, Value labels) { return make(kCrossEntropy, {logits, labels}); }

}  // namespace regrad::ops
