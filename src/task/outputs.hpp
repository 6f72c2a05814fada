#pragma once

#include "onnx/format/file.hpp"
#include "regrad/losses.hpp"

// What a model's graph says of its outputs.

namespace regrad {

/// The labels that a graph gives its classes, as scikit-learn's do.
struct GraphLabels {
  std::vector<std::string> classes;
  std::string output;  ///< that holds the label of each row, if one does
};
GraphLabels labelsOf(const onnx::File& file);

/// The matrix that a ZipMap makes this tensor of, or else the tensor itself.
std::string scoresBehind(const onnx::File& file, const std::string& tensor);

/// The floating outputs that may be what the model predicts, the likeliest first.
onnx::Names likelyPredictions(const onnx::File& file);

enum class Evidence {
  none,
  values,       ///< of a regressor, or of an activation that no logit has passed
  logits,       ///< or the logarithms of probabilities
  independent,  ///< these two are probabilities, as in train::Probabilities
  shared,
};
inline bool areProbabilities(Evidence evidence) { return evidence >= Evidence::independent; }
/// What a term that names no tensor of its own is to take one for.
Loss::Term::Holds holdsFor(const Loss::Term& term, Evidence evidence);
/// Of each tensor. It lowers the model, and finds less where that needs a feed.
std::vector<Evidence> evidenceOf(const onnx::File& file, const onnx::Names& tensors);

/// Whether a classifier of ai.onnx.ml makes it as the probabilities of its classes, which the
/// arithmetic of a forest, say, does not show.
bool holdsStatedProbabilities(const onnx::File& file, const std::string& tensor);

}  // namespace regrad
