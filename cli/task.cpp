#include "task.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "adapt.hpp"
#include "files.hpp"
#include "losses_and_optimizers.hpp"
#include "regrad/error.hpp"
#include "regrad/task.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {
namespace {

void holdOut(Task& task, double share, const TrainCall& call) {
  if (std::isnan(share) || share <= 0 || share >= 1)
    throw WrongCall("--validation: a share lies between 0 and 1");
  const auto [kept, held] = detail::hold_out(task.data, share, call.seed);
  task.data = kept;
  task.validation = held;
  tell(call, fmt::format("--validation: {} of the {} rows are held out", held->rows(),
                         held->rows() + kept->rows()));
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

DatasetOptions datasetOptions(const TrainCall& call, const Model& model) {
  checkScaleApplies(call.scale, model.inputs());
  DatasetOptions options = dataset_options(model);
  options.target = call.data.target;
  if (!call.data.labels.empty()) options.classes = call.data.labels;
  options.scale = call.scale;
  options.table = call.data.table;
  options.images = call.data.images;
  options.ignore_index = call.ignore_index.value_or(CrossEntropyOptions().ignore_index);
  options.images.threads = call.threads;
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
  } else if (!call.data.target.empty() || call.prediction || call.label_smoothing ||
             call.ignore_index) {
    throw WrongCall(
        "where the loss is an output, it has no --target, --prediction, --label-smoothing or "
        "--ignore-index");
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
    options.images.held_out = true;
    if (options.images.split != "none") options.images.split.clear();
    options.table.columns = info.columns;
    if (!info.columns.empty()) options.table.ignore.clear();
    task.validation = open(call, "--validation", call.data.validation, options);
  }

  const std::string loss = loss_is_output ? "the mean"
                           : asked        ? *asked
                                          : detail::suitable_loss(*task.data, target, output);
  tell(call, fmt::format("the loss is {} of '{}'", loss, output.name));
  task.loss = loss_is_output ? Loss(output.name) : lossOf(loss, output.name, target, call);
  return task;
}

}  // namespace regrad::cli
