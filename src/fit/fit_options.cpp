#include "fit/fit_options.hpp"

#include <fmt/format.h>

#include "base/file.hpp"

namespace regrad {

void checkOptions(const FitOptions& options, bool writes) {
  require(options.epochs.value_or(1) >= 0, "epochs must be at least 0, not {}",
          options.epochs.value_or(1));
  for (const auto& [name, count] : {std::pair("patience", options.patience),
                                    std::pair("checkpoint_every", options.checkpoint_every),
                                    std::pair("log_every", options.log_every)}) {
    require(count.value_or(1) >= 1, "{} must be at least 1, not {}", name, count.value_or(1));
  }
  require(options.checkpoint || !options.checkpoint_every, "checkpoint_every needs a checkpoint");
  require(options.log || !options.log_every, "log_every needs a log");
  const bool isValidated = options.monitor.starts_with("val_");
  require(!isValidated || options.validation, "monitor is '{}', which needs validation data",
          options.monitor);
  // A file that cannot be written should not wait for the end of an epoch to say so.
  if (options.checkpoint && writes) const FileWriter probe(*options.checkpoint);
}

MetricRequest metricsOf(const FitOptions& options) {
  std::vector<std::string> names = options.metrics;
  const std::string& monitor = options.monitor;
  if (!monitor.empty()) names.push_back(monitor.starts_with("val_") ? monitor.substr(4) : monitor);
  return MetricRequest(names);
}

DatasetOptions validationOptions(const Data& validation, const DatasetInfo& training) {
  DatasetOptions options = validation.options();
  TableOptions& table = options.table;
  if (!std::holds_alternative<DataFrame>(validation.source())) {
    if (table.encoding.empty()) table.encoding = training.table.encoding;
    if (!table.separator) table.separator = training.table.separator;
    if (!table.header) table.header = training.table.header;
  }
  if (!options.text.open_tokenizer) options.text = training.text;
  if (!table.decimal) table.decimal = training.table.decimal;
  if (!options.ignore_index) options.ignore_index = training.ignore_index;
  options.may_lack_weights = options.sample_weight.empty();
  if (options.may_lack_weights) options.sample_weight = training.sample_weight;
  return options;
}

std::optional<double> shareOf(const FitOptions& options) {
  const double* share =
      options.validation ? std::get_if<double>(&options.validation->source()) : nullptr;
  return share != nullptr ? std::optional(*share) : std::nullopt;
}

std::string describe(const FitOptions& options) {
  return fmt::format(
      "epochs={}\nshuffle={}\npatience={}\nresume={}\nmetrics=[{}]\nmonitor={}\n{}validation data",
      options.epochs.value_or(1), options.shuffle, options.patience.value_or(0), options.resume,
      fmt::join(metricsOf(options).names, ", "), options.monitor,
      !options.validation ? "no "
      : shareOf(options)  ? "a share as "
                          : "");
}

}  // namespace regrad
