#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/pattern.hpp"
#include "runtime/profile.hpp"
#include "runtime/state_store.hpp"

namespace regrad {

/// The name of a result. Those of the library's own are apart from the user's.
struct ResultKey {
  std::string name;
  bool isInternal = false;
  bool isKept = false;  ///< for a backward pass, and so it stays on the device
  bool operator==(const ResultKey&) const = default;
};

/// A computation for one set of shapes, ready to run.
struct CompiledPlan {
  explicit CompiledPlan(StateStore& store) : state(store) {}

  StateStore& state;
  Graph graph;
  plan::Computation computation;
  std::vector<ResultKey> keys;
  RuleCounts counts;
  std::optional<Profile> profile;
  std::unique_ptr<plan::Executable> executable;
  std::vector<const void*> inputs;
  std::vector<void*> results;
  std::vector<std::pair<size_t, InputKey>> varying;  ///< which of `inputs` each run gives anew
  /// On a device with its own memory: the state that it reads, and the part that it updates.
  std::vector<StateStore::Mirror*> mirrors, updated;
  plan::Residence residence;
};

/// One for each segment of a computation.
using Plans = std::vector<std::shared_ptr<CompiledPlan>>;

class Pullback;

/// What a run leaves for its backward pass. It borrows from the traced function.
struct Tape {
  std::shared_ptr<Pullback> pullback;
  std::map<std::string, int64_t> symbols;
  std::vector<Tensor> kept;
};

/// A computation that has given its results, and has changed nothing yet.
struct Run {
  /// Applies its updates to the state. Nothing else may have run on the device since.
  void commit() const;

  Tensors results{};   ///< the user's
  Tensors internal{};  ///< the library's own
  Plans plans{};
  Tape tape{};  ///< of a function that has a BackwardRule
  // The updates may read these two.
  std::vector<Tensor> leaves{};                ///< the results as the last plan gave them
  std::unordered_map<Value, Tensor> handed{};  ///< the results of the plans before it

  /// The memory of each result of each plan in turn, which a later run may take over.
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };
  std::vector<Block> blocks{};
};

/// Position `i` of the first axis. It shares the memory.
Tensor rowOfStack(const Tensor& stack, int64_t i);

/// The graphs, patterns, memory and times of these plans.
Report reportOn(const Plans& plans, plan::Backend& backend);

}  // namespace regrad
