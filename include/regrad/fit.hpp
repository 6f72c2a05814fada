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

#include "regrad/dataset.hpp"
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
/// axis, a path, a DataFrame, or a Dataset. Or else ready batches: a list of feeds, or a Loader.
class Data {
 public:
  using Source = std::variant<Feed, std::filesystem::path, std::shared_ptr<const Dataset>,
                              std::vector<Feed>, std::shared_ptr<Loader>, DataFrame>;

  template <std::convertible_to<Source> T>
  Data(T source) : source_(std::move(source)) {}
  Data(std::initializer_list<Feed::value_type> arrays) : source_(Feed(arrays)) {}
  /// Borrows the arrays.
  Data(const Tensors& arrays) : source_(Feed(arrays.begin(), arrays.end())) {}
  /// A CSV or TSV file, and its `TableOptions::encoding`.
  Data(std::filesystem::path table, std::string encoding)
      : source_(std::move(table)), encoding_(std::move(encoding)) {}

  const Source& source() const { return source_; }
  const std::string& encoding() const { return encoding_; }

 private:
  Source source_;
  std::string encoding_;
};

/// "loss", and "accuracy" where the loss has classes. `fit` adds "val_loss" and "val_accuracy"
/// where it has validation data.
using Metrics = std::map<std::string, double>;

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
};

namespace detail {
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
  std::int64_t epochs = 1;
  std::int64_t batch_size = 32;  ///< this and `shuffle` do not apply to ready batches
  std::optional<Data> validation{};
  bool shuffle = true;
  /// Called after each step. Returning false ends `fit`, with the steps so far kept.
  std::function<bool(const Progress&)> callback{};
  /// Stops after this many epochs without a lower "val_loss", or "loss" where there is no
  /// validation data. The session ends with the weights of the best epoch.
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
