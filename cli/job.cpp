#include "job.hpp"

#include <fmt/core.h>

#include "losses_and_optimizers.hpp"

namespace regrad::cli {
namespace {

Job withEdits(const TrainCall& call, Model model) {
  for (const std::string& name : call.edits.untie) model = model.untie(name);
  for (const auto& [a, b] : call.edits.ties) model = model.tie(a, b);
  if (!call.edits.reinitialize.empty())
    model = model.reinitialized(call.edits.reinitialize, call.seed);
  if (!call.edits.classes) return {model};
  const auto output = call.prediction.empty() ? std::nullopt : std::optional(call.prediction);
  Job job{model.with_head(*call.edits.classes, output, call.seed)};
  if (call.lora) job.head = detail::new_weights(model, job.model);
  tell(call, fmt::format("the model has a new head of {} classes", *call.edits.classes));
  return job;
}

void prepareForText(const TrainCall& call, const DatasetInfo& info, Job& job) {
  if (const auto text =
          detail::model_for_text(job.model, info.preprocessing, info.classes, call.seed)) {
    job.model = text->model;
    job.head = text->head;
    tell(call, text->note);
  }
  const TextDefaults defaults =
      detail::text_defaults(job.model, info, job.rows, call.lora.has_value(), call.batch_size);
  job.is_text = true;
  job.epochs = call.epochs.value_or(defaults.epochs);
  job.batch_size = defaults.batch_size;
  OptimizerCall& optimizer = job.optimizer;
  std::string rate;
  if (optimizer.name.starts_with("adam") && !optimizer.lr) {
    optimizer.lr = defaults.lr;
    if (optimizer.schedule.empty()) optimizer.schedule = "linear";
    rate = fmt::format(", at --lr {:g} and --schedule {}", defaults.lr, optimizer.schedule);
  }
  tell(call, fmt::format("training with --epochs {} and --batch-size {}{}", job.epochs,
                         job.batch_size, rate));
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
  DatasetOptions options = dataset_options(job.model, taskOptions(call, job.model), data.options());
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
  job.epochs = call.epochs.value_or(job.epochs);
  job.batch_size =
      call.batch_size.value_or(call.optimizer.name == "lbfgs" ? job.rows : job.batch_size);
  job.optimizer = call.optimizer;
  if (const DatasetInfo info = job.data->info(); info.preprocessing.text)
    prepareForText(call, info, job);
  job.loss = adjusted(choose_loss(job.model, *job.data, taskOptions(call, job.model)),
                      call.reading.ignore_index, call.label_smoothing);
  tell(call, "the loss is " + describe(job.loss));
  return job;
}

}  // namespace regrad::cli
