#pragma once

#include "commands.hpp"
#include "regrad/predict.hpp"

namespace regrad::cli {

/// What the subcommands that read whole data sets share.
struct DataCall : SessionCall {
  std::vector<std::string> files;
  DatasetOptions reading;
  std::optional<std::string> loss;
  std::string prediction;
  std::vector<std::string> metrics;
  std::string source_note;
};

/// The uses of a flag, to be read as the other flags say. Throws NeedsPython before any work.
Data dataOf(const DataCall& call, const std::string& flag, const std::vector<std::string>& uses);
/// The same if the data is text for it. Only then, so that it is said once, does it tell which file
/// of a folder it has taken.
Model modelOf(const DataCall& call, const Data& data);
/// `data` is files or a frame.
std::shared_ptr<Dataset> opened(const Data& data, const DatasetOptions& options);

TaskOptions taskOptions(const DataCall& call, const Model& model);
/// They print what the library has to say.
RunOptions runOptions(const DataCall& call, const Model& model);

struct PredictCall : DataCall {
  std::optional<std::string> output;
  std::optional<std::int64_t> top;
  std::int64_t batch_size = PredictOptions().batch_size;
  std::int64_t max_tokens = PredictOptions().max_tokens;
};

struct EvaluateCall : DataCall {
  std::optional<std::int64_t> batch_size;
  std::optional<std::string> plot;
};

void execute(const PredictCall& call);
void execute(const EvaluateCall& call);

}  // namespace regrad::cli
