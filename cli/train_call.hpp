#pragma once

#include <string_view>
#include <utility>

#include "data_call.hpp"

namespace regrad::cli {

struct OptimizerCall {
  std::string name = "adamw";
  std::optional<double> lr;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::string schedule{};  ///< by default constant
  std::int64_t warmup = 0;
  std::optional<std::string> line_search{};  ///< by default strong_wolfe
};

/// Changes to the model before it trains.
struct EditCall {
  std::optional<std::int64_t> classes;
  std::vector<std::pair<std::string, std::string>> ties;
  std::vector<std::string> untie;
  std::vector<std::string> reinitialize;
};

struct TrainCall : DataCall {
  std::vector<std::string> validation;
  EditCall edits;
  OptimizerCall optimizer;
  std::optional<double> label_smoothing;

  std::vector<std::string> train;
  std::vector<std::string> freeze;
  std::optional<std::int64_t> lora;
  std::optional<double> lora_alpha;
  std::vector<std::string> lora_targets;
  double lora_dropout = 0;
  std::optional<std::string> from_adapter;
  bool requantize = false;
  std::string batch_norm = "file";
  bool dropout = true;

  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> batch_size;
  std::int64_t accumulate = 1;
  std::optional<double> clip_norm;
  std::string precision = "float32";
  std::string optimizer_precision = "float32";
  std::optional<std::size_t> memory_limit;
  std::optional<std::int64_t> patience;
  std::string monitor;
  std::uint64_t seed = 0;

  std::optional<bool>
      distributed;  ///< by default, whether a launcher has started several processes
  bool shard_optimizer = false;
  bool sync_batch_norm = false;

  std::string output;
  std::optional<std::string> adapter;
  std::optional<std::string> checkpoint;
  std::optional<std::int64_t> checkpoint_every;
  std::optional<std::string> resume;  ///< empty where the flag has no value
  std::optional<std::string> log;
  std::optional<std::string> plot;
};

/// Whether this process prints and saves: it is alone, or rank 0.
bool leads(const TrainCall& call);
/// A `note`, if it leads.
void tell(const TrainCall& call, std::string_view message);

void execute(const TrainCall& call);

}  // namespace regrad::cli
