#include "c_api/settings.hpp"

#include "base/error.hpp"
#include "train/loss_options.hpp"

namespace regrad::c_api {
namespace {

/// Reads the option "prefix.member" where `settings` has that member. A macro, so that the name and
/// the member cannot disagree.
#define REGRAD_READ(prefix, member) \
  if constexpr (requires { settings.member; }) options.read(prefix "." #member, settings.member)

auto chosen(Options& options, const std::string& name, const auto& all) {
  std::vector<std::string> names(all.size());
  for (size_t i = 0; i < all.size(); ++i) names[i] = all[i].name;
  return all[options.choice(name, names)].defaults;
}

Loss termOf(Options& options) {
  Loss::Term term{.options = chosen(options, "loss", detail::named_losses())};
  options.read("loss.tensor", term.tensor);
  options.read("loss.factor", term.weight);
  train::forEachOption(
      term, [&](const std::string& name, auto& member) { options.read("loss." + name, member); });
  options.finish();
  require(!term.tensor.empty() || !train::isOneOf<std::monostate>(term),
          "the loss 'mean' needs a 'loss.tensor' after it: the tensor to read");
  return Loss(std::move(term));
}

Optimizer optimizerOf(Options& options) {
  Optimizer optimizer = chosen(options, "optimizer", detail::named_optimizers());
  const auto readMembers = [&](auto& settings) {
    REGRAD_READ("optimizer", lr);
    REGRAD_READ("optimizer", weight_decay);
    REGRAD_READ("optimizer", eps);
    REGRAD_READ("optimizer", betas);
    REGRAD_READ("optimizer", amsgrad);
    REGRAD_READ("optimizer", momentum);
    REGRAD_READ("optimizer", dampening);
    REGRAD_READ("optimizer", nesterov);
    REGRAD_READ("optimizer", lr_decay);
    REGRAD_READ("optimizer", initial_accumulator_value);
    REGRAD_READ("optimizer", rho);
    REGRAD_READ("optimizer", alpha);
    REGRAD_READ("optimizer", centered);
    REGRAD_READ("optimizer", ns_coefficients);
    REGRAD_READ("optimizer", ns_steps);
    REGRAD_READ("optimizer", adjust_lr_fn);
    REGRAD_READ("optimizer", max_iter);
    REGRAD_READ("optimizer", max_eval);
    REGRAD_READ("optimizer", tolerance_grad);
    REGRAD_READ("optimizer", tolerance_change);
    REGRAD_READ("optimizer", history_size);
    REGRAD_READ("optimizer", line_search_fn);
  };
  std::visit(readMembers, optimizer);
  return optimizer;
}

std::optional<LoRA> loraOf(Options& options) {
  const bool asked = options.has("lora.rank") || options.has("lora.alpha") ||
                     options.has("lora.targets") || options.has("lora.dropout");
  LoRA lora;
  options.read("lora.rank", lora.rank);
  options.read("lora.alpha", lora.alpha);
  options.read("lora.targets", lora.targets);
  options.read("lora.dropout", lora.dropout);
  return asked ? std::optional(lora) : std::nullopt;
}

/// What both kinds of session have.
template <class Settings>
Settings sessionOptions(Options& options) {
  Settings settings;
  options.read("threads", settings.threads);
  options.read("device", settings.device);
  options.read("anchors", settings.anchors);
  std::string level = "default";
  PatternChoices choices;
  options.read("patterns", level);
  options.read("patterns.enable", choices.enable);
  options.read("patterns.disable", choices.disable);
  settings.patterns = Patterns(level, choices);
  return settings;
}

}  // namespace

InferenceOptions inferenceOptions(Options options) {
  auto settings = sessionOptions<InferenceOptions>(options);
  options.finish();
  return settings;
}

TrainingOptions trainingOptions(Options options) {
  auto settings = sessionOptions<TrainingOptions>(options);
  for (Options& term : options.groups("loss")) settings.loss = settings.loss + termOf(term);
  settings.optimizer = optimizerOf(options);
  settings.lora = loraOf(options);
  options.read("train", settings.train);
  options.read("freeze", settings.freeze);
  options.read("batch_norm", settings.batch_norm);
  options.read("accumulate", settings.accumulate);
  options.read("clip_norm", settings.clip_norm);
  options.read("precision", settings.precision);
  options.read("optimizer_precision", settings.optimizer_precision);
  options.read("memory_limit", settings.memory_limit);
  options.read("dropout", settings.dropout);
  options.read("distributed", settings.distributed);
  options.read("shard_optimizer", settings.shard_optimizer);
  options.read("sync_batch_norm", settings.sync_batch_norm);
  options.read("seed", settings.seed);
  options.finish();
  return settings;
}

FitOptions fitOptions(Options options) {
  FitOptions settings;
  std::optional<std::string> validation;
  options.read("validation", validation);
  if (validation) settings.validation = detail::share_or_path(*validation);
  options.read("metrics", settings.metrics);
  options.read("monitor", settings.monitor);
  options.read("epochs", settings.epochs);
  options.read("batch_size", settings.batch_size);
  options.read("shuffle", settings.shuffle);
  options.read("patience", settings.patience);
  options.read("checkpoint", settings.checkpoint);
  options.read("checkpoint_every", settings.checkpoint_every);
  options.read("resume", settings.resume);
  options.read("log", settings.log);
  options.read("log_every", settings.log_every);
  options.read("plot", settings.plot);
  options.finish();
  return settings;
}

EvaluateOptions evaluateOptions(Options options) {
  EvaluateOptions settings;
  options.read("metrics", settings.metrics);
  options.read("batch_size", settings.batch_size);
  options.read("plot", settings.plot);
  options.finish();
  return settings;
}

PredictOptions predictOptions(Options options) {
  PredictOptions settings;
  options.read("batch_size", settings.batch_size);
  options.read("keep", settings.keep);
  options.read("top", settings.top);
  options.finish();
  return settings;
}

Data dataOf(const Feed& rows, Options& options) {
  DatasetOptions settings;
  options.read("target", settings.target);
  options.read("sample_weight", settings.sample_weight);
  options.read("classes", settings.classes);
  options.read("scale", settings.scale);
  options.read("ignore_index", settings.ignore_index);
  options.read("columns", settings.table.columns);
  options.read("ignore", settings.table.ignore);
  options.read("separator", settings.table.separator);
  options.read("decimal", settings.table.decimal);
  options.read("header", settings.table.header);
  options.read("encoding", settings.table.encoding);
  options.read("size", settings.images.size);
  options.read("resize", settings.images.resize);
  options.read("mean", settings.images.mean);
  options.read("std", settings.images.std);
  options.read("crop", settings.images.crop);
  options.read("flip", settings.images.flip);
  options.read("split", settings.images.split);
  std::vector<std::string> paths;
  options.read("data", paths);
  require(paths.empty() != rows.empty(),
          "give either arrays of rows or the option 'data', which is a path");
  if (paths.empty()) return {rows, settings};
  std::vector<DataFile> files(paths.size());
  for (size_t i = 0; i < paths.size(); ++i) files[i].path = paths[i];
  return {files, settings};
}

RunOptions runOptions(Options& options) {
  RunOptions settings;
  options.read("threads", settings.threads);
  options.read("device", settings.device);
  options.read("prediction", settings.task.prediction);
  for (Options& term : options.groups("loss"))
    settings.task.loss = settings.task.loss + termOf(term);
  return settings;
}

}  // namespace regrad::c_api
