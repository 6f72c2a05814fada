#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "session/pipeline.hpp"

namespace regrad::session {

struct CompiledPlan;

/// What all programs of one session share.
struct Engine {
  Engine(const std::string& device, std::optional<int> threads, const Patterns& patterns);

  /// Of the plan that ran last.
  Report report() const;
  /// Queues a warning, unless the session has given it before.
  void warn(const std::string& text);
  std::vector<std::string> takeWarnings();

  /// The key of the random numbers: the seed, and the steps or runs so far.
  std::span<int64_t> randomKey() { return state.at(kRandomKey).mutable_values<int64_t>(); }
  static constexpr const char* kRandomKey = "state:key";

  std::mutex mutex;
  std::unique_ptr<plan::Backend> backend;
  Pipeline pipeline;
  /// Tensors that outlive a run, such as weights. Plans hold their addresses.
  std::map<std::string, Tensor> state;
  std::shared_ptr<const CompiledPlan> lastPlan;

 private:
  std::set<std::string> warned_;
  std::vector<std::string> warnings_;
};

}  // namespace regrad::session
