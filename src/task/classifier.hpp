#pragma once

#include "regrad/predict.hpp"
#include "runtime/traced_function.hpp"
#include "task/outputs.hpp"
#include "task/task.hpp"

namespace regrad {

/// Turns what a model predicts into labels and their probabilities.
class Classifier {
 public:
  /// Nothing unless the task or the graph shows that there are classes, or `top` says so.
  static std::optional<Classifier> of(const Task& task, const onnx::File& file,
                                      std::optional<int64_t> top);

  const std::string& tensor() const { return tensor_; }
  /// The probability of each class, on the last axis.
  Value probabilitiesOf(Value y, const TraceContext& context) const;
  /// Sets the label and the probability. The outputs are set already.
  void label(Predictions& predictions, const Tensor& probabilities) const;

 private:
  int64_t classAxis(const Ints& shape) const;
  Tensor named(const Tensor& indices, bool isOneARow) const;

  std::string tensor_;
  Evidence evidence_ = Evidence::none;
  bool areIndependent_ = false;  ///< whether each logit has a sigmoid of its own
  std::optional<int64_t> axis_, top_;
  std::vector<std::string> classes_;
  GraphLabels graph_;
  bool isCalibrated_ = true;  ///< false for a margin, which says nothing of probabilities
};

}  // namespace regrad
