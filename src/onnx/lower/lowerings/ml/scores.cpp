#include "onnx/lower/lowerings/ml/scores.hpp"

#include <numbers>

namespace regrad::onnx {
namespace {

/// The softmax of the scores that are not zero. The others stay zero.
Value softmaxOfNonZero(Value scores) {
  const Value absent = abs(scores) <= 1e-7;
  return select(absent, 0, softmax(select(absent, -1e30, scores), 1));
}

/// By Winitzki's approximation of the inverse error function, which ONNX's reference and ONNX
/// Runtime both use. It is good to about 2e-3.
Value probit(Value p) {
  constexpr double kA = 0.147;
  const Value x = 2 * p - 1;
  const Value ln = log1p(-x * x);
  const Value v = 2 / (std::numbers::pi * kA) + ln / 2;
  return std::numbers::sqrt2 * sign(x) * root(sqrt(v * v - ln / kA) - v, 2);
}

}  // namespace

Value featureRows(const OnnxNode& node) {
  requireRank("the input", node.input(0), 1, 2);
  return withRank(asFeatures(node.input(0)), 2);
}

Value matrixAttribute(const OnnxNode& node, std::string_view name, int64_t rows, Value like) {
  const Tensor list = listOf(node.reals(name));
  require(rows > 0 && list.size() > 0 && list.size() % rows == 0,
          "attribute '{}' has {} numbers, which do not make {} rows", name, list.size(), rows);
  return cast(node.graph().constant(list.reshaped({rows, list.size() / rows})), like.dtype());
}

Value rowAttribute(const OnnxNode& node, std::string_view name, int64_t size, Value like) {
  const int64_t given = std::ssize(node.reals(name));
  require(given == size, "attribute '{}' must have {} numbers, not {}", name, size, given);
  return matrixAttribute(node, name, 1, like);
}

Value rowProducts(Value x, Value vectors) {
  return matmul(expectShape(x, {x.dim(0), vectors.dim(1)}, "the input"), transposeMatrix(vectors));
}

Value classLabels(const OnnxNode& node, std::string_view integers) {
  const Names names = node.texts("classlabels_strings");
  require(names.empty() != node.ints(integers).empty(),
          "it needs one of 'classlabels_strings' and '{}'", integers);
  return node.graph().constant(names.empty() ? listOf(node.ints(integers)) : listOf(names));
}

Value bestLabels(Value labels, Value scores) {
  require(labels.dim(0) == scores.dim(1), "it has {} class labels for {} scores",
          labels.dim(0).get(), scores.dim(1).get());
  return take(labels, squeeze(argMax(scores, 1), {1}), 0);
}

Transform transformOf(const OnnxNode& node) {
  return Transform{
      node.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"})};
}

Value transformed(Value scores, Transform transform) {
  switch (transform) {
    case Transform::softmax: return softmax(scores, 1);
    case Transform::logistic: return sigmoid(scores);
    case Transform::softmaxZero: return softmaxOfNonZero(scores);
    case Transform::probit: return probit(scores);
    default: return scores;
  }
}

}  // namespace regrad::onnx
