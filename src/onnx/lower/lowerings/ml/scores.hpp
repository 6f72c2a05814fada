#pragma once

#include "onnx/lower/lowerings/elements.hpp"

// What the models of ai.onnx.ml share: rows of features go in, and scores and labels come out.

namespace regrad::onnx {

constexpr std::string_view kFeatures = "T | T: float32 float64 index";

/// float64 as it is, and any other type as float32.
inline Value asFeatures(Value x) {
  return x.dtype() == DType::float64 ? x : cast(x, DType::float32);
}

/// Input 0 as a floating matrix. A vector is one row.
Value featureRows(const OnnxNode& node);

/// A list of floats as a matrix of `rows` rows, of the type of `like`.
Value matrixAttribute(const OnnxNode& node, std::string_view name, int64_t rows, Value like);

/// The same as one row, of `size` elements.
Value rowAttribute(const OnnxNode& node, std::string_view name, int64_t size, Value like);

/// The product of each row of `x` with each of `vectors`.
Value rowProducts(Value x, Value vectors);

/// The vector of class labels, from "classlabels_strings" or else from the attribute `integers`.
Value classLabels(const OnnxNode& node, std::string_view integers);

/// The label of the greatest score in each row.
Value bestLabels(Value labels, Value scores);

/// The scores of two classes, from the margin [N, 1] by which the second wins.
inline Value bothSides(Value margin) { return concat({-margin, margin}, 1); }

/// Numbered as TreeEnsemble numbers them.
enum class Transform { none, softmax, logistic, softmaxZero, probit };

Transform transformOf(const OnnxNode& node);
Value transformed(Value scores, Transform transform);

/// The float32 scores after the node's "post_transform".
inline Value finalScores(const OnnxNode& node, Value scores) {
  return cast(transformed(scores, transformOf(node)), DType::float32);
}

}  // namespace regrad::onnx
