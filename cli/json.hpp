#pragma once

#include <string>
#include <utility>
#include <vector>

#include "profile.hpp"
#include "regrad/data.hpp"
#include "regrad/training.hpp"

// What --json prints. It is all here so that one file alone compiles the JSON library.

namespace regrad::cli {

struct TrainingSummary {
  std::string output;
  std::vector<Metrics> epochs{};
  std::int64_t steps = 0;
  double seconds = 0;
  double loss = 0;  ///< the mean over the last epoch, or as much of it as ran
  bool interrupted = false;
  std::int64_t best_epoch = 0;
};

void printJson(const Model& model);
void printJson(const NamedTensors& results, bool with_values);
void printJson(const TrainingSummary& summary);
void printMetricsAsJson(const Metrics& metrics);
void printJson(const std::vector<PatternInfo>& patterns);
void printJson(const std::string& graph, const std::map<std::string, std::int64_t>& patterns);
void printJson(const std::vector<ProfileRow>& rows, const Report& report);

/// Each key of the task that a model stores, and the start of its value.
std::vector<std::vector<std::string>> taskRows(const Model& model);

/// The kernels end to end, in the trace format of Chrome, which Perfetto opens.
std::string traceOf(const Report& report);

}  // namespace regrad::cli
