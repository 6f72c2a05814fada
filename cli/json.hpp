#pragma once

#include <string>
#include <utility>
#include <vector>

#include "regrad/training.hpp"

// What --json prints. It is all here so that one file alone compiles the JSON library.

namespace regrad::cli {

/// Results in the model's order.
using Results = std::vector<std::pair<std::string, Tensor>>;

struct TrainingSummary {
  std::string output;
  std::vector<Metrics> epochs{};
  std::int64_t steps = 0;
  double seconds = 0;
  double loss = 0;  ///< the mean over the last epoch, or as much of it as ran
  bool interrupted = false;
};

void printJson(const Model& model);
void printJson(const Results& results, bool with_values);
void printJson(const TrainingSummary& summary);
void printJson(const std::vector<PatternInfo>& patterns);

}  // namespace regrad::cli
