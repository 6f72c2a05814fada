#include <fmt/core.h>

#include "data_call.hpp"
#include "json.hpp"
#include "terminal.hpp"

namespace regrad::cli {

void execute(const EvaluateCall& call) {
  const Data data = dataOf(call, "--data", call.files);
  const Model model = modelOf(call, data);
  detail::ProgressBar bar = progressBar();
  const EvaluateOptions options{.metrics = call.metrics,
                                .batch_size = call.batch_size,
                                .plot = call.plot,
                                .callback = [&](const Progress& now) { bar.show(now); }};
  const Metrics metrics = evaluate(model, data, options, runOptions(call, model));
  bar.close();
  if (call.json) return printMetricsAsJson(metrics);
  fmt::print("loss {:g}\n", metrics.at("loss"));
  for (const auto& [name, value] : metrics) {
    if (name != "loss") fmt::print("{} {:g}\n", name, value);
  }
}

}  // namespace regrad::cli
