#pragma once

#include <functional>

#include "commands.hpp"
#include "regrad/model.hpp"
#include "regrad/patterns.hpp"

// The subcommands that look inside a run or a training step.

namespace regrad::cli {

struct ProbeCall : SessionCall {
  std::vector<std::string> inputs;
  std::vector<std::string> sizes;  ///< of the dynamic axes of made-up inputs, as NAME=SIZE
  bool train = false;
  std::string patterns = "default";
};

struct ProfileCall : ProbeCall {
  std::optional<int> runs;
  std::optional<std::string> trace;
  bool kernels = false;
  size_t top = 25;
};

struct GraphCall : ProbeCall {
  bool dot = false;
};

/// Runs the model, or trains it on the mean square of its first floating output, once and then for
/// as long as `again` says.
Report probe(const ProbeCall& call, const Model& model, bool profile,
             const std::function<bool()>& again);

void execute(const ProfileCall& call);
void execute(const GraphCall& call);

}  // namespace regrad::cli
