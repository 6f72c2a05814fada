#include "job.hpp"

#include <fmt/core.h>

#include "losses_and_optimizers.hpp"

namespace regrad::cli {
namespace {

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

Job withEdits(const TrainCall& call, Model model) {
  for (const std::string& name : call.edits.untie) model = model.untie(name);
  for (const auto& [a, b] : call.edits.ties) model = model.tie(a, b);
  if (!call.edits.reinitialize.empty())
    model = model.reinitialized(call.edits.reinitialize, call.seed);
  if (!call.edits.classes) return {model};
  const auto output = call.prediction.empty() ? std::nullopt : std::optional(call.prediction);
  Job job{model.with_head(*call.edits.classes, output, call.seed)};
  if (call.lora) job.head = newWeights(model, job.model);
  tell(call, fmt::format("the model has a new head of {} classes", *call.edits.classes));
  return job;
}

}  // namespace

std::optional<Data> validationOf(const TrainCall& call) {
  if (call.validation.empty()) return std::nullopt;
  Data first = detail::share_or_path(call.validation[0]);
  if (const double* share = std::get_if<double>(&first.source())) {
    if (*share > 0 && *share < 1 && call.validation.size() == 1) return first;
    throw WrongCall("--validation: a share lies between 0 and 1");
  }
  // The rest follows from the training data.
  DatasetOptions options;
  if (call.reading.images.split == "none") options.images.split = "none";
  return Data(dataOf(call, "--validation", call.validation).source(), options);
}

Job prepareJob(const TrainCall& call, const Model& model, const Data& data,
               const std::optional<Data>& validation) {
  Job job = withEdits(call, model);
  const TaskOptions task = taskOptions(call, job.model);
  DatasetOptions options = dataset_options(job.model, task, data.options());
  options.images.threads = call.threads;
  if (!options.ignore_index) options.ignore_index = CrossEntropyOptions().ignore_index;
  job.data = opened(data, options);
  for (const std::string& sentence : job.data->info().notes) tell(call, "--data: " + sentence);

  job.rows = job.data->rows();
  if (const double* share = validation ? std::get_if<double>(&validation->source()) : nullptr) {
    const int64_t held = detail::held_out_rows(job.rows, *share);
    tell(call, fmt::format("--validation: {} of the {} rows are held out", held, job.rows));
    job.rows -= held;
  }
  job.loss = adjusted(choose_loss(job.model, *job.data, task), call.reading.ignore_index,
                      call.label_smoothing);
  tell(call, "the loss is " + describe(job.loss));
  return job;
}

}  // namespace regrad::cli
