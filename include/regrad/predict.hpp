#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "regrad/data.hpp"
#include "regrad/fit.hpp"

// Using a model on whole data sets, which are read as the model's data was in training.

#pragma GCC visibility push(default)
namespace regrad {

struct RunOptions {
  std::optional<int> threads{};  ///< by default, the cores that the process may use
  std::string device = "cpu";
  TaskOptions task{};
  /// Is told what was detected or converted, and what else the user should know.
  std::function<void(const std::string&)> warn{};
};

/// The predictions for some rows, which lie along the first axis of each tensor.
struct Predictions {
  NamedTensors kept;     ///< as `Dataset::read_kept` gives them
  NamedTensors outputs;  ///< in the model's order. A ZipMap gives the matrix that it is made from.
  std::size_t predicted = 0;  ///< the place there of the one that the model predicts
  /// Where there are classes, the likeliest: its name, or a number if it has none or that is one.
  /// Pixels and tokens always get numbers. With `top`, these two have one more axis of that size.
  std::optional<Tensor> label{};
  std::optional<Tensor> probability{};
};

struct PredictOptions {
  std::int64_t batch_size = 32;
  std::vector<std::string> keep{};    ///< arrays or columns of the data to return too
  std::optional<std::int64_t> top{};  ///< how many of the likeliest classes to give for each row
  std::function<void(const Progress&)> callback{};  ///< called after each batch
  std::int64_t max_tokens = 256;  ///< of each completion, where the model generates text
};

/// Each output over all rows, and what is kept. Where there are classes it adds "label", and with
/// `top` also "probability".
Tensors predict(const Model& model, const Data& data, const PredictOptions& options = {},
                const RunOptions& run = {});
/// The same for data of any size: `take` is given one batch at a time, in order.
void predict_batches(const Model& model, const Data& data,
                     const std::function<void(const Predictions&)>& take,
                     const PredictOptions& options = {}, const RunOptions& run = {});

/// Writes a segmenter's labels for each image as a PNG file of that image's size, at the place
/// below `folder` that the image has below its own. Returns how many. It replaces no file.
std::int64_t predict_masks(const Model& model, const Data& data,
                           const std::filesystem::path& folder, const PredictOptions& options = {},
                           const RunOptions& run = {});

/// The metrics of a model, which need have no weights to train.
Metrics evaluate(const Model& model, const Data& data, const EvaluateOptions& options = {},
                 const RunOptions& run = {});

namespace detail {
/// What `predict` joins of a batch.
NamedTensors arrays_of(const Predictions& batch, bool with_kept, bool with_probability);
/// Both in order. A result that has the name of a kept column gets "predicted_" before it.
NamedTensors beside_kept(NamedTensors kept, NamedTensors results);
}  // namespace detail

}  // namespace regrad
#pragma GCC visibility pop
