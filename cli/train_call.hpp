#pragma once

#include "commands.hpp"

namespace regrad::cli {

struct TrainCall : SessionCall {
  std::vector<std::string> data;
  std::vector<std::string> validation;
  std::optional<std::string> target;
  std::optional<std::string> loss;
  std::optional<std::string> prediction;
  std::string optimizer = "adamw";
  double lr = 1e-3;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::optional<std::int64_t> batch_size;
  std::int64_t epochs = 1;
  std::vector<std::string> train;
  std::vector<std::string> freeze;
  std::uint64_t seed = 0;
  std::string output;
};

void execute(const TrainCall& call);

}  // namespace regrad::cli
