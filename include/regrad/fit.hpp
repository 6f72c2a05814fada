#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "regrad/task.hpp"
#include "regrad/tensor.hpp"

// What TrainingSession's loops over whole data sets take and give.

#pragma GCC visibility push(default)
namespace regrad {

/// Batches that the application makes itself.
class Loader {
 public:
  virtual ~Loader() = default;

  /// Begins a pass over the data.
  virtual void rewind() = 0;
  /// The next batch, which is borrowed until the next call; nothing at the end of the pass.
  virtual std::optional<Feed> next() = 0;
  /// The batches in a pass, where that is known.
  virtual std::optional<std::int64_t> size() const { return std::nullopt; }
  /// Whether each pass gives the same batches at little cost, as a list does. `fit` then reads all
  /// of them first, to tell them from other data.
  virtual bool is_stored() const { return false; }
};

/// Rows, which the session cuts into batches: a feed whose arrays hold them all along their first
/// axis, a path, files, a DataFrame, or a Dataset. Or else ready batches: a list of feeds, or a
/// Loader. Validation data may also be a number: the share of the training rows to hold out.
class Data {
 public:
  using Source =
      std::variant<Feed, std::filesystem::path, std::shared_ptr<const Dataset>, std::vector<Feed>,
                   std::shared_ptr<Loader>, DataFrame, std::vector<DataFile>, double>;

  template <std::convertible_to<Source> T>
  Data(T source) : source_(std::move(source)) {}
  Data(std::initializer_list<Feed::value_type> arrays) : source_(Feed(arrays)) {}
  /// Borrows the arrays.
  Data(const Tensors& arrays) : source_(Feed(arrays.begin(), arrays.end())) {}
  /// Files or a frame, and how to read them. What the options say of a model is filled in.
  Data(Source source, DatasetOptions options)
      : source_(std::move(source)), options_(std::move(options)) {}

  const Source& source() const { return source_; }
  const DatasetOptions& options() const { return options_; }

 private:
  Source source_;
  DatasetOptions options_;
};

/// "loss", "accuracy" where the loss has classes, and those that were asked for. `fit` adds each
/// again after "val_", where it has validation data.
using Metrics = std::map<std::string, double>;

/// Of `fit`; or, with no epochs, of `evaluate` or `predict`.
struct Progress {
  std::int64_t epoch = 0;  ///< counted from 1
  std::int64_t epochs = 0;
  std::int64_t batch = 0;    ///< batches done in this epoch
  std::int64_t batches = 0;  ///< 0 where the data does not say
  std::int64_t steps = 0;    ///< these three count from the call of `fit`
  std::int64_t rows = 0;
  double seconds = 0;
  double loss = 0;  ///< the mean over this epoch so far
  /// Set in one more call at the end of each epoch, after validation.
  std::optional<Metrics> metrics{};
  /// In that call, whether `epochs` or `patience` ends the run here.
  bool is_last = false;
  std::int64_t best_epoch = 0;  ///< by `FitOptions::monitor`, among those that have ended
};

namespace detail {
/// Whether files or a frame would be opened as text for the model.
bool is_text(const Model& model, const Data& data);
/// A number, unless a file has that name.
Data share_or_path(const std::string& text);
/// How many of so many rows that share holds out.
std::int64_t held_out_rows(std::int64_t rows, double share);

/// The bar of the command and the Python package. It redraws one line on a terminal, and anywhere
/// else writes a line as each epoch ends. `columns` gives a terminal's width, which may be 0.
struct ProgressBar {
  ~ProgressBar() { close(); }
  void show(const Progress& progress);
  /// Ends a line that is still open.
  void close();

  bool is_terminal = false;
  std::function<std::optional<int>()> columns;
  std::function<void(const std::string&)> write;
  bool line_is_open = false;
  double next_redraw = 0;
};
}  // namespace detail

struct FitOptions {
  /// By default 1 and 32, and for text what suits the task and the number of rows.
  std::optional<std::int64_t> epochs{};
  std::optional<std::int64_t> batch_size{};  ///< this and `shuffle` do not apply to ready batches
  std::optional<Data> validation{};
  bool shuffle = true;
  /// Called after each step. Returning false ends `fit`, with the steps so far kept.
  std::function<bool(const Progress&)> callback{};
  /// Stops after this many epochs in which `monitor` does not improve. With either option, the
  /// session ends with the weights of the best epoch.
  std::optional<std::int64_t> patience{};
  /// Written after each epoch, every `checkpoint_every` steps, and when `fit` is cut short.
  std::optional<std::filesystem::path> checkpoint{};
  std::optional<std::int64_t> checkpoint_every{};
  /// Loads `checkpoint` if that exists, and goes on with the session's last run until it has
  /// `epochs` epochs in all. A run that was cut short is also continued without this, by a call
  /// with the same epochs, batch size and data. With this, other data is an error.
  bool resume = false;
  /// A line of JSON is appended after each epoch, and every `log_every` steps.
  std::optional<std::filesystem::path> log{};
  std::optional<std::int64_t> log_every{};
  /// An SVG file of the curves, redrawn after each epoch.
  std::optional<std::filesystem::path> plot{};
  /// Any of "accuracy", "f1", "precision", "recall", "auc", "iou" and "perplexity" for classes,
  /// or of "mae", "rmse" and "r2" for values.
  std::vector<std::string> metrics{};
  /// Such as "val_auc". By default "val_loss", or "loss" where there is no validation data.
  std::string monitor{};
  std::vector<std::string> target{};  ///< the array or the columns to predict
  std::string sample_weight{};        ///< the array or the column that weighs the rows
};

struct EvaluateOptions {
  std::vector<std::string> metrics{};  ///< these three are as in FitOptions
  std::vector<std::string> target{};
  std::string sample_weight{};
  std::optional<std::int64_t> batch_size{};
  std::optional<std::filesystem::path> plot{};      ///< an SVG file of the confusion matrix
  std::function<void(const Progress&)> callback{};  ///< called after each batch
};

/// What `steps` keeps of a result: "all", "last", "sum", or a number n for every n-th.
using Keep = std::variant<std::string, std::int64_t>;

struct StepsOptions {
  Keep keep = "all";
  std::map<std::string, Keep> keep_by_name{};  ///< for "loss" and anchors that differ from `keep`
  std::int64_t batch_size = 32;
};

}  // namespace regrad
#pragma GCC visibility pop
