#include <fmt/core.h>

#include <algorithm>

#include "commands.hpp"
#include "files.hpp"
#include "job.hpp"
#include "json.hpp"
#include "losses_and_optimizers.hpp"
#include "regrad/regrad.hpp"
#include "system.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {
namespace {

namespace fs = std::filesystem;

bool isDistributed(const TrainCall& call) {
  return call.distributed ? *call.distributed : world_size() > 1;
}

TrainingOptions trainingOptions(const TrainCall& call, const Job& job) {
  const auto ceilDiv = [](int64_t a, int64_t b) { return (a - 1) / b + 1; };
  const int64_t per_epoch = ceilDiv(ceilDiv(job.rows, job.batch_size), call.accumulate);
  const int64_t updates = std::min(job.epochs, INT64_MAX / 2 / per_epoch) * per_epoch;
  TrainingOptions options;
  options.loss = job.loss;
  options.optimizer = optimizerOf(job.optimizer, updates);
  if (!call.train.empty()) options.train = call.train;
  options.freeze = call.freeze;
  if (call.lora) {
    options.lora = {*call.lora, call.lora_alpha.value_or(2.0 * static_cast<double>(*call.lora)),
                    call.lora_targets, call.lora_dropout};
    // Adapters alone would leave a new head as random as it starts.
    if (!job.head.empty() && !options.train) options.train = job.head;
    if (job.is_text && call.lora_targets.empty()) options.lora->targets = {"all-linear"};
  }
  options.batch_norm = call.batch_norm;
  options.dropout = call.dropout;
  options.accumulate = call.accumulate;
  options.clip_norm = call.clip_norm;
  options.precision = call.precision;
  options.optimizer_precision = call.optimizer_precision;
  options.memory_limit = call.memory_limit;
  options.distributed = isDistributed(call);
  options.shard_optimizer = call.shard_optimizer;
  options.sync_batch_norm = call.sync_batch_norm;
  options.seed = call.seed;
  options.threads = call.threads;
  options.device = call.device;
  return options;
}

/// Where the run's checkpoint goes, if it is asked for or the run is cut short.
std::string checkpointOf(const TrainCall& call) {
  if (call.checkpoint) return *call.checkpoint;
  const fs::path beside = fs::path(call.output).has_filename()
                              ? fs::path(call.output)
                              : fs::path(call.output).parent_path();
  return call.resume && !call.resume->empty() ? *call.resume : beside.string() + ".checkpoint";
}

void checkFileOrFolder(const fs::path& path) {
  std::error_code ignored;
  checkWritable(fs::is_directory(path, ignored) ? path / "file"
                : path.has_filename()           ? path
                                                : path.parent_path());
}

/// Throws unless each file can be written, and destroys no other. Returns whether the model is
/// tuned in place.
bool checkFiles(const TrainCall& call, const Model& model) {
  detail::FileUses uses;
  uses.reads(model);
  for (const auto& [flag, paths] :
       {std::pair{"--data", call.files}, {"--validation", call.validation}}) {
    for (const DataFile& file : filesOf(flag, paths)) uses.reads(flag, file.path);
  }
  if (call.resume && !call.resume->empty()) {
    std::error_code ignored;
    if (!fs::equivalent(*call.resume, checkpointOf(call), ignored))
      uses.reads("--resume", *call.resume);
  }
  if (call.from_adapter && call.from_adapter != call.adapter)
    uses.reads("--from-adapter", *call.from_adapter);
  const bool inPlace = uses.saves("--output", call.output, model);
  uses.writes("the checkpoint", checkpointOf(call));
  for (const auto& [flag, path] :
       {std::pair{"--adapter", call.adapter}, {"--log", call.log}, {"--plot", call.plot}}) {
    if (path) uses.writes(flag, *path);
  }
  if (leads(call)) checkSavable(call.output, model);
  for (const auto& path : {call.checkpoint, call.log, call.plot}) {
    if (path && leads(call)) checkWritable(*path);
  }
  if (call.adapter && leads(call)) checkFileOrFolder(*call.adapter);
  isDistributed(call) ? uses.check_on_all_ranks() : uses.check();
  return inPlace;
}

/// Leaves the state to go on from in the run's checkpoint. With --checkpoint alone that may be
/// absent, so that one command line serves both to start a job and to restart it.
void prepareResume(TrainingSession& trainer, const TrainCall& call) {
  const std::string own = checkpointOf(call), from = call.resume->empty() ? own : *call.resume;
  std::error_code ignored;
  if (!fs::exists(from, ignored)) {
    if (from != call.checkpoint)
      throw Error(fmt::format("there is no checkpoint '{}' to resume", from));
    return tell(call,
                fmt::format("there is no checkpoint '{}' yet, so training starts afresh", from));
  }
  tell(call, fmt::format("resuming from '{}'", from));
  if (from == own) return;
  trainer.load_checkpoint(from);
  trainer.save_checkpoint(own);
}

FitOptions fitOptions(const TrainCall& call, const Job& job,
                      const std::optional<Data>& validation) {
  FitOptions options{.epochs = job.epochs, .batch_size = job.batch_size};
  options.validation = validation;
  options.metrics = call.metrics;
  options.monitor = call.monitor;
  options.patience = call.patience;
  if (call.checkpoint || call.resume) options.checkpoint = checkpointOf(call);
  options.checkpoint_every = call.checkpoint_every;
  options.resume = call.resume.has_value();
  options.log = call.log;
  options.plot = call.plot;
  return options;
}

void keepForResume(const TrainingSession& trainer, const TrainCall& call) {
  trainer.save_checkpoint(checkpointOf(call));
  tell(call,
       fmt::format("the run is kept in '{}'; add --resume to go on with it", checkpointOf(call)));
}

/// While an error ends the program.
void tryToKeep(const TrainingSession& trainer, const TrainCall& call) {
  try {
    keepForResume(trainer, call);
  } catch (const Error& error) {
    tell(call, fmt::format("warning: {}", error.what()));
  }
}

TrainingSummary fit(TrainingSession& trainer, const Job& job, FitOptions options,
                    const TrainCall& call) {
  TrainingSummary summary{.output = call.output};
  try {
    detail::ProgressBar bar = progressBar();
    options.callback = [&](const Progress& progress) {
      if (progress.steps == 1) warn(trainer.take_warnings());
      if (leads(call)) bar.show(progress);
      summary.steps = progress.steps;
      summary.seconds = progress.seconds;
      summary.loss = progress.loss;
      summary.best_epoch = progress.best_epoch;
      // The signal may come to another rank alone.
      summary.interrupted = !progress.is_last;
      return !wasInterrupted();
    };
    catchInterrupts();
    summary.epochs = trainer.fit(job.data, options);
  } catch (const Error&) {
    // A damaged image late in an epoch should not cost the steps before it.
    if (summary.steps > 0) tryToKeep(trainer, call);
    throw;
  }
  if (!summary.interrupted && !summary.epochs.empty())
    summary.loss = summary.epochs.back().at("loss");
  return summary;
}

template <class Read>
auto namingRank(const TrainCall& call, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    if (leads(call)) throw;
    throw Error(fmt::format("rank {}: {}", rank(), error.what()));
  }
}

void print(const TrainingSummary& summary) {
  fmt::print("saved {} after {} steps\n", harmless(summary.output), summary.steps);
  if (!summary.interrupted && !summary.epochs.empty()) {
    for (const auto& [name, value] : summary.epochs.back()) {
      if (name != "loss") fmt::print("final {} {:g}\n", name, value);
    }
  }
  fmt::print("final loss {:g}\n", summary.loss);
}

}  // namespace

bool leads(const TrainCall& call) { return !call.distributed.value_or(true) || rank() == 0; }

void tell(const TrainCall& call, std::string_view message) {
  if (leads(call)) note(message);
}

void execute(const TrainCall& call) {
  const Data data = dataOf(call, "--data", call.files);
  const std::optional<Data> validation = validationOf(call);
  surviveClosedPipes();
  const Model model = namingRank(call, [&] { return modelOf(call, data); });
  const bool inPlace = checkFiles(call, model);
  const Job job = namingRank(call, [&] { return prepareJob(call, model, data, validation); });
  const TrainingOptions options = trainingOptions(call, job);
  TrainingSession trainer(job.model, options);
  if (call.from_adapter) trainer.load_adapter(*call.from_adapter);
  if (call.adapter) trainer.check_adapter(*call.adapter);
  warn(trainer.take_warnings());
  const std::vector<TensorInfo> weights = trainer.weight_info();
  tell(call, fmt::format("training {} weights ({} values) on {} rows{}", weights.size(),
                         countValues(weights), job.rows,
                         options.distributed ? fmt::format(", with {} ranks", world_size()) : ""));
  if (call.resume) prepareResume(trainer, call);

  const TrainingSummary summary = fit(trainer, job, fitOptions(call, job, validation), call);
  warn(trainer.take_warnings());
  // The checkpoint goes with the model as it came, of which there is no other copy.
  if (summary.interrupted && inPlace) {
    keepForResume(trainer, call);
    if (leads(call) && call.json) printJson(summary);
    throw Error(fmt::format("training was interrupted; '{}' stays as it was until the run ends",
                            call.output));
  }
  try {
    if (call.adapter) trainer.save_adapter(*call.adapter);
    trainer.save(call.output, {.requantize = call.requantize});
    warn(trainer.take_warnings());
  } catch (const Error&) {
    tryToKeep(trainer, call);
    throw;
  }
  if (summary.interrupted) {
    keepForResume(trainer, call);
  } else if (call.patience || !call.monitor.empty()) {
    tell(call, fmt::format("{}the saved model is that of the best epoch{}",
                           std::ssize(summary.epochs) < job.epochs ? "stopped early; " : "",
                           summary.best_epoch > 0 ? fmt::format(", {}", summary.best_epoch) : ""));
  }

  if (leads(call)) call.json ? printJson(summary) : print(summary);
  // A script must not take the file for a finished one.
  if (summary.interrupted) throw Error("training was interrupted; the steps so far are saved");
}

}  // namespace regrad::cli
