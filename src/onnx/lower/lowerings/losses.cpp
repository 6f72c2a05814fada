#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

/// The labels of a loss over scores [N, classes, rest...].
struct Labels {
  explicit Labels(const OnnxNode& node) {
    const Value scores = node.input(0);
    requireRank("the scores", scores, 2);
    const Shape samples = joined({scores.dim(0)}, subShape(scores.shape(), 2, scores.rank()));
    Value given = cast(expectShape(node.input(1), samples, "the target"), DType::int64);
    counted = full(node.graph(), given.shape(), 1, DType::boolean);
    if (node.has("ignore_index")) {
      counted = ~equal(given, node.graph().scalar(Dim(node.integer("ignore_index"))));
      given = select(counted, given, 0);
    }
    const Value valid = (given >= 0) & (given < numberLike(given, scores.dim(1)));
    classes = check(given, valid, "the label {} is out of range");
  }

  Value classes;  ///< with 0 for those that are ignored
  Value counted;
};

/// Weighs and reduces the loss of each sample.
Value reduceLosses(const OnnxNode& node, const Labels& labels, Value losses) {
  Value weights = cast(labels.counted, losses.dtype());
  if (const Value ofClass = requireShape("'weight'", node.input(2), {node.input(0).dim(1)})) {
    weights = weights * take(widened(ofClass), labels.classes, 0);
  }
  const Value weighted = select(labels.counted, losses, 0) * weights;
  const Values reductions = {total(weighted) / total(weights), total(weighted), weighted};
  return cast(reductions[node.choice("reduction", {"mean", "sum", "none"})], node.input(0).dtype());
}

Value negativeLogLikelihood(const OnnxNode& node) {
  const Labels labels(node);
  const Value picked = gather(widened(node.input(0)), unsqueeze(labels.classes, {1}), 1);
  return reduceLosses(node, labels, -squeeze(picked, {1}));
}

Values softmaxCrossEntropy(const OnnxNode& node) {
  const Labels labels(node);
  const Value scores = node.input(0);
  const Value losses = crossEntropy(channelsLast(widened(scores)), unsqueeze(labels.classes, {-1}));
  return {reduceLosses(node, labels, squeeze(losses, {-1})), logSoftmax(scores, 1)};
}

constexpr Op kOps[] = {
    {"NegativeLogLikelihoodLoss", 12, negativeLogLikelihood, "T index T? | T: floats bf16@22",
     "ignore_index:int reduction:string"},
    {"SoftmaxCrossEntropyLoss", 12, softmaxCrossEntropy, "T index T? -> 2 | T: floats bf16@13",
     "ignore_index:int reduction:string"},
};

}  // namespace

OpTable lossOps() { return kOps; }

}  // namespace regrad::onnx
