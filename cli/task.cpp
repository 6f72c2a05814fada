#include "task.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <random>

#include "adapt.hpp"
#include "files.hpp"
#include "losses_and_optimizers.hpp"
#include "regrad/error.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {
namespace {

/// Some of the rows of another dataset.
class Subset : public Dataset {
 public:
  Subset(std::shared_ptr<const Dataset> whole, std::vector<int64_t> rows)
      : whole_(std::move(whole)), rows_(std::move(rows)) {}

  int64_t rows() const override { return std::ssize(rows_); }
  uint64_t digest() const override { return whole_->digest(); }
  Tensors read(std::span<const int64_t> rows, std::optional<uint64_t> seed) const override {
    std::vector<int64_t> in_whole(rows.size());
    std::ranges::transform(rows, in_whole.begin(), [&](int64_t row) { return rows_.at(row); });
    return whole_->read(in_whole, seed);
  }

 private:
  std::shared_ptr<const Dataset> whole_;
  std::vector<int64_t> rows_;
};

void holdOut(Task& task, double share, const TrainCall& call) {
  if (std::isnan(share) || share <= 0 || share >= 1)
    throw WrongCall("--validation: a share lies between 0 and 1");
  std::vector<int64_t> rows(task.data->rows());
  if (rows.size() < 2) throw Error("one row is too few to hold some out for validation");
  std::iota(rows.begin(), rows.end(), 0);
  std::mt19937_64 random(call.seed);  // std::shuffle would give another order with each library
  for (size_t left = rows.size(); left > 1; --left)
    std::swap(rows[left - 1], rows[random() % left]);
  const int64_t held = std::clamp<int64_t>(std::llround(share * static_cast<double>(rows.size())),
                                           1, std::ssize(rows) - 1);
  task.validation =
      std::make_shared<Subset>(task.data, std::vector(rows.begin(), rows.begin() + held));
  task.data = std::make_shared<Subset>(task.data, std::vector(rows.begin() + held, rows.end()));
  tell(call, fmt::format("--validation: {} of the {} rows are held out", held, rows.size()));
}

std::optional<double> shareIn(const std::vector<std::string>& uses) {
  std::error_code ignored;
  if (uses.size() != 1 || std::filesystem::exists(uses[0], ignored)) return std::nullopt;
  double share = 0;
  const char* end = uses[0].data() + uses[0].size();
  const bool is_number = std::from_chars(uses[0].data(), end, share).ptr == end;
  return is_number ? std::optional(share) : std::nullopt;
}

std::shared_ptr<const Dataset> open(const TrainCall& call, const std::string& flag,
                                    const std::vector<std::string>& uses,
                                    const DatasetOptions& options) {
  const std::shared_ptr<const Dataset> dataset = open_dataset(filesOf(flag, uses), options);
  for (const std::string& sentence : dataset->info().notes)
    tell(call, fmt::format("{}: {}", flag, sentence));
  return dataset;
}

TensorInfo outputNamed(const Model& model, const std::string& name,
                       const std::string& expectation) {
  const std::vector<TensorInfo> outputs = model.outputs();
  const auto found = std::ranges::find(outputs, name, &TensorInfo::name);
  if (found != outputs.end()) return *found;
  throw WrongCall(fmt::format("{} an output of the model ({}), not '{}'", expectation,
                              quotedNames(namesOf(outputs)), name));
}

/// The one that --prediction names, or else "logits", or else the first floating one.
TensorInfo predictionOf(const Model& model, const TrainCall& call) {
  if (call.prediction) return outputNamed(model, *call.prediction, "--prediction: expected");
  const std::vector<TensorInfo> outputs = model.outputs();
  auto found = std::ranges::find(outputs, "logits", &TensorInfo::name);
  if (found == outputs.end()) found = std::ranges::find_if(outputs, isFloating, &TensorInfo::dtype);
  if (found == outputs.end()) throw Error("the model has no floating output to train");
  return *found;
}

/// The weights that the two do not have alike. A head of as many classes differs in value alone.
std::vector<std::string> newWeights(const Model& before, const Model& after) {
  const auto bytes = [](const Tensor& t) {
    return std::string_view(static_cast<const char*>(t.data()), t.nbytes());
  };
  const Tensors old = before.weights();
  std::vector<std::string> names;
  for (const auto& [name, weight] : after.weights()) {
    if (!old.contains(name) || bytes(old.at(name)) != bytes(weight)) names.push_back(name);
  }
  return names;
}

Task editedModel(const TrainCall& call, Model model) {
  for (const std::string& name : call.edits.untie) model = model.untie(name);
  for (const auto& [a, b] : call.edits.ties) model = model.tie(a, b);
  if (!call.edits.reinitialize.empty())
    model = model.reinitialized(call.edits.reinitialize, call.seed);
  if (!call.edits.classes) return {model};
  const std::string output = predictionOf(model, call).name;
  Task task{model.with_head(*call.edits.classes, output, call.seed)};
  if (call.lora) task.head = newWeights(model, task.model);
  tell(call, fmt::format("'{}' has a new head of {} classes", output, *call.edits.classes));
  return task;
}

/// The name of the input that the loss adds, which must be no other tensor's.
std::string targetInput(const Model& model) {
  for (const auto& side : {model.inputs(), model.outputs()}) {
    if (std::ranges::count(side, "target", &TensorInfo::name) > 0) return "target of the loss";
  }
  return "target";
}

/// The targets of rows that are spread over the data, which may be sorted by class.
Tensor sampleOf(const Dataset& data, const std::string& target) {
  constexpr int64_t kBytes = 4 << 20;
  const Tensors first = data.read(std::array{int64_t{0}}, std::nullopt);
  if (!isFloating(first.at(target).dtype())) return first.at(target);  // its type says enough
  int64_t row_bytes = 1;
  for (const auto& [name, array] : first) row_bytes += static_cast<int64_t>(array.nbytes());
  std::vector<int64_t> rows(std::min(kBytes / row_bytes + 16, data.rows()));
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = i * data.rows() / std::ssize(rows);
  return data.read(rows, std::nullopt).at(target);
}

/// The dataset gives a target with the prediction's shape that type too, and any other as indices.
std::string suitableLoss(const Task& task, const std::string& name, const TensorInfo& prediction) {
  const Tensor target = sampleOf(*task.data, name);
  const int64_t width = target.size() / target.shape()[0];
  const bool has_one_logit = prediction.shape.size() == target.shape().size() && width == 1;
  if (!isFloating(target.dtype())) return has_one_logit ? "bce_with_logits" : "cross_entropy";

  const Tensor wide = convert(target, DType::float64);
  const std::span values = wide.values<double>();
  const bool is_binary = std::ranges::all_of(values, [](double x) { return x == 0 || x == 1; });
  bool is_distribution = width > 1 && std::ranges::min(values) >= 0;
  for (auto row = values.begin(); is_distribution && row != values.end(); row += width) {
    is_distribution = std::abs(std::accumulate(row, row + width, 0.0) - 1) < 1e-3;
  }
  // Images and masks of zeros and ones are as often fitted by mse.
  if (target.shape().size() > 2) return "mse";
  return is_distribution ? "cross_entropy" : is_binary ? "bce_with_logits" : "mse";
}

DatasetOptions datasetOptions(const TrainCall& call, const Model& model) {
  checkScaleApplies(call.scale, model.inputs());
  DatasetOptions options = dataset_options(model);
  options.target = call.data.target;
  if (!call.data.labels.empty()) options.classes = call.data.labels;
  options.scale = call.scale;
  options.table = call.data.table;
  options.images = call.data.images;
  return options;
}

}  // namespace

Task readTask(const TrainCall& call, const Model& model) {
  Task task = editedModel(call, model);
  DatasetOptions options = datasetOptions(call, task.model);
  const std::optional<std::string> asked = call.loss ? knownLoss(*call.loss) : std::nullopt;
  const bool loss_is_output = call.loss && !asked;
  const TensorInfo output = loss_is_output ? outputNamed(task.model, *call.loss,
                                                         "--loss: expected " + lossNames() + " or")
                                           : predictionOf(task.model, call);
  const std::string target = targetInput(task.model);
  options.targets.clear();
  if (!loss_is_output) {
    options.targets.emplace_back(output).name = target;
  } else if (!call.data.target.empty() || call.prediction || call.label_smoothing) {
    throw WrongCall(
        "where the loss is an output, it has no --target, --prediction or --label-smoothing");
  }

  task.data = open(call, "--data", call.data.files, options);
  const DatasetInfo info = task.data->info();
  if (!info.classes.empty()) {
    task.model =
        task.model.with_metadata({{"classes", fmt::format("{}", fmt::join(info.classes, "\n"))}});
  }
  if (const std::optional<double> share = shareIn(call.data.validation)) {
    holdOut(task, *share, call);
  } else if (!call.data.validation.empty()) {
    options.classes = info.classes;
    options.table.columns = info.columns;
    if (!info.columns.empty()) options.table.ignore.clear();
    task.validation = open(call, "--validation", call.data.validation, options);
  }

  const std::string loss = loss_is_output ? "the mean"
                           : asked        ? *asked
                                          : suitableLoss(task, target, output);
  tell(call, fmt::format("the loss is {} of '{}'", loss, output.name));
  task.loss =
      loss_is_output ? Loss(output.name) : lossOf(loss, output.name, target, call.label_smoothing);
  return task;
}

}  // namespace regrad::cli
