#include "onnx/lower/lowerings/ml/scores.hpp"

namespace regrad::onnx {
namespace {

Value linearScores(const OnnxNode& node, int64_t count) {
  const Value x = featureRows(node);
  const Value scores = rowProducts(x, matrixAttribute(node, "coefficients", count, x));
  return node.has("intercepts") ? scores + rowAttribute(node, "intercepts", count, x) : scores;
}

Value linearRegressor(const OnnxNode& node) {
  return finalScores(node, linearScores(node, node.integer("targets", 1)));
}

/// Two classes may share one row of coefficients, which scores the second.
Values linearClassifier(const OnnxNode& node) {
  const Value labels = classLabels(node, "classlabels_ints");
  const int64_t classes = labels.dim(0).get();
  const int64_t rows = node.has("intercepts") ? std::ssize(node.reals("intercepts")) : classes;
  Value scores = linearScores(node, rows);
  if (rows == 1 && classes == 2) scores = bothSides(scores);
  return {bestLabels(labels, scores), finalScores(node, scores)};
}

constexpr Op kOps[] = {
    {"ai.onnx.ml.LinearRegressor", 1, linearRegressor, kFeatures,
     "coefficients:floats intercepts:floats targets:int post_transform:string"},
    {"ai.onnx.ml.LinearClassifier", 1, linearClassifier, "T -> 2 | T: float32 float64 index",
     "coefficients:floats! intercepts:floats multi_class:int post_transform:string "
     "classlabels_ints:ints classlabels_strings:strings"},
};

}  // namespace

OpTable linearModelOps() { return kOps; }

}  // namespace regrad::onnx
