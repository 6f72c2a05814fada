#pragma once

#include "commands.hpp"

namespace regrad::cli {

struct GradCall {
  std::string model;
  std::optional<std::string> of;
  std::vector<std::string> wrt;
  std::string kind = "grad";
  std::optional<std::int64_t> batch_axis;
  std::optional<std::int64_t> opset;
  std::string output;
  bool json = false;
};

struct CheckCall : SessionCall {
  std::vector<std::string> inputs;
  std::vector<std::string> wrt;
};

void execute(const GradCall& call);
void execute(const CheckCall& call);

}  // namespace regrad::cli
