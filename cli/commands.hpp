#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

// What each subcommand is told. main.cpp declares the flags, so that it alone compiles CLI11.

namespace regrad::cli {

/// Flags that make no sense, whatever the data: exit status 2.
class WrongCall : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct InfoCall {
  std::string model;
  bool json = false;
};

/// What the subcommands that start a session share.
struct SessionCall {
  std::string model;
  std::optional<double> scale;
  std::optional<int> threads;
  std::string device = "cpu";
  bool json = false;
};

struct RunCall : SessionCall {
  std::vector<std::string> inputs;
  std::vector<std::string> anchors;
  std::optional<std::string> output;
};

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

struct PatternsCall {
  bool json = false;
};

void execute(const InfoCall& call);
void execute(const RunCall& call);
void execute(const TrainCall& call);
void execute(const PatternsCall& call);

}  // namespace regrad::cli
