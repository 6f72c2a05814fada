#include <fmt/core.h>

#include <atomic>
#include <csignal>

#include "commands.hpp"
#include "files.hpp"
#include "json.hpp"
#include "progress_bar.hpp"
#include "regrad/regrad.hpp"
#include "task.hpp"
#include "terminal.hpp"
#include "train_call.hpp"

namespace regrad::cli {
namespace {

// A signal handler can reach nothing but a global.
std::atomic<bool> interrupted = false;

/// The first signal asks training to stop. A second one ends the process as usual.
void catchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

Optimizer optimizerOf(const TrainCall& call) {
  if (call.optimizer == "sgd") {
    return SGD{.lr = call.lr,
               .momentum = call.momentum.value_or(SGD{}.momentum),
               .weight_decay = call.weight_decay.value_or(SGD{}.weight_decay)};
  }
  if (call.momentum) throw WrongCall("--momentum needs --optimizer sgd");
  return AdamW{.lr = call.lr, .weight_decay = call.weight_decay.value_or(AdamW{}.weight_decay)};
}

int64_t defaultBatchSize(const Model& model) {
  for (const TensorInfo& input : model.inputs()) {
    const auto* fixed = input.shape.empty() ? nullptr : std::get_if<int64_t>(&input.shape.front());
    if (fixed != nullptr && *fixed > 0) return *fixed;
  }
  return FitOptions{}.batch_size;
}

TrainingSummary fit(TrainingSession& trainer, const Task& task, const TrainCall& call,
                    int64_t batch_size) {
  TrainingSummary summary{.output = call.output};
  ProgressBar bar;
  FitOptions options{.epochs = call.epochs, .batch_size = batch_size};
  if (task.validation) options.validation = *task.validation;
  options.callback = [&](const Progress& progress) {
    bar.show(progress);
    if (!progress.metrics) ++summary.steps;
    summary.seconds = progress.seconds;
    summary.loss = progress.loss;
    summary.interrupted = interrupted;
    return !summary.interrupted;
  };
  catchInterrupts();
  summary.epochs = trainer.fit(Feed(task.data.begin(), task.data.end()), options);
  return summary;
}

void print(const TrainingSummary& summary) {
  fmt::print("saved {} after {} steps\n", harmless(summary.output), summary.steps);
  if (!summary.interrupted) {
    for (const auto& [name, value] : summary.epochs.back()) {
      if (name != "loss") fmt::print("final {} {:g}\n", name, value);
    }
  }
  fmt::print("final loss {:g}\n", summary.loss);
}

}  // namespace

void execute(const TrainCall& call) {
  TrainingOptions options{.optimizer = optimizerOf(call),
                          .freeze = call.freeze,
                          .seed = call.seed,
                          .threads = call.threads,
                          .device = call.device};
  if (!call.train.empty()) options.train = call.train;
  checkWritable(call.output);
  const Model model = load(call.model);
  warn(model.warnings());
  const Task task = readTask(call, model);
  options.loss = task.loss;

  TrainingSession trainer(model, options);
  warn(trainer.take_warnings());
  const TrainingSummary summary =
      fit(trainer, task, call, call.batch_size.value_or(defaultBatchSize(model)));
  warn(trainer.take_warnings());
  trainer.save(call.output);

  call.json ? printJson(summary) : print(summary);
  // A script must not take the file for a finished one.
  if (summary.interrupted) throw Error("training was interrupted; the steps so far are saved");
}

}  // namespace regrad::cli
