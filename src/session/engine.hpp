#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/session_mutex.hpp"
#include "session/pipeline.hpp"
#include "session/profile.hpp"
#include "session/store.hpp"

namespace regrad::session {

/// A computation for one set of shapes, ready to run.
struct CompiledPlan {
  Graph graph;
  plan::Computation computation;
  std::vector<std::string> names;
  RuleCounts counts;
  std::optional<Profile> profile;
  std::unique_ptr<plan::Executable> executable;
  std::vector<const void*> inputs;
  std::vector<std::pair<size_t, std::string>> fedInputs;  ///< which of `inputs` the feed gives
  std::vector<std::pair<size_t, size_t>> handedInputs;    ///< and which an earlier stage does
  /// On a device with its own memory: the state that it reads, and the part that it updates.
  std::vector<Store::Mirror*> mirrors, updated;
  plan::Residence residence;
};

/// What all programs of one session share.
struct Engine {
  Engine(const std::string& device, std::optional<int> threads, const Patterns& patterns);

  /// Of the computation that ran last.
  Report report() const;
  /// Applies its updates.
  void update();
  /// Queues a warning, unless the session has given it before.
  void warn(const std::string& text);
  std::vector<std::string> takeWarnings();

  // New tensors are filled on all threads, since the first touch of their pages is what takes time.
  Tensor zeros(DType dtype, const Ints& shape) const;
  /// A copy with the axes in that order, of a type that is not narrower than a byte.
  Tensor transposed(const TensorView& tensor, const Ints& order) const;

  /// The key of the random numbers: the seed, and the steps or runs so far.
  std::span<int64_t> randomKey() { return state.at(kRandomKey).mutable_values<int64_t>(); }
  static constexpr const char* kRandomKey = "state:key";

  SessionMutex mutex;
  /// The most bytes that a plan's arena may take.
  std::optional<size_t> memoryLimit;
  bool profiling = false;
  std::unique_ptr<plan::Backend> backend;
  Pipeline pipeline;
  Store state;
  /// The stages of the computation that ran last, and tensors that its updates may yet read.
  std::vector<std::shared_ptr<CompiledPlan>> lastPlans;
  std::vector<Tensor> pending;

 private:
  std::set<std::string> warned_;
  std::vector<std::string> warnings_;
};

}  // namespace regrad::session
