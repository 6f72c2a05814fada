#pragma once

#include "fit/evaluation.hpp"
#include "model/lowered_model.hpp"
#include "regrad/predict.hpp"

namespace regrad {

/// A model in inference mode, with data that is read through its task: what `predict` and
/// `evaluate` start from.
struct ModelRun {
  ModelRun(const Model& source, const Data& data, const DatasetOptions& reading,
           const RunOptions& run, Use use);

  /// Those of the size that the model fixes, if it fixes one.
  std::unique_ptr<Batches> batches(int64_t size) const;
  /// More than a short batch has, if the model fixes its size. The last row then fills it up.
  int64_t rowsToRun(int64_t rows) const { return std::max(fixedRows.value_or(rows), rows); }
  Tensors padded(const Feed& batch, int64_t rows) const;
  /// It takes any number of rows. Its body is given the model's tensors.
  TracedFunction function(FeedRules rules,
                          std::function<Outputs(const TraceContext&, const LoweredModel&)> body);
  /// Passes on the warnings so far.
  void tell();

  const RunOptions& options;
  Runtime runtime;
  const Model given;
  const ReadData read;
  const Model model;  ///< the same, with any pooling or encoder that text needs
  const onnx::File& file;
  const std::optional<int64_t> fixedRows;
  const Task task;
};

}  // namespace regrad
