#pragma once

#include "commands.hpp"

// The subcommands that write a model with other weights.

namespace regrad::cli {

struct QuantizeCall {
  std::string model, output;
  std::int64_t bits = 4, block = 32, accuracy_level = 0;
  bool json = false;
};

struct MergeCall {
  std::string model, adapter, output;
  bool requantize = false;
  bool json = false;
};

void execute(const QuantizeCall& call);
void execute(const MergeCall& call);

}  // namespace regrad::cli
