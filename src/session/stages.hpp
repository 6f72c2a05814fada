#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "session/engine.hpp"

namespace regrad::session {

/// What one run is given, beside the engine's state.
struct Given {
  const Feed& inputs;
  const std::map<std::string, int64_t>& symbols;
  /// What is not the user's own, such as the items of a sequence, by its name in the graph.
  Feed made{};

  const TensorView& at(const std::string& graphInput) const;
};

/// Runs a prepared computation. It is cut where a size depends on data, and at each host call, so
/// that every stage has static shapes once those before it have run. Most have a single stage.
/// Each stage is planned for each set of shapes that it meets.
class Stages {
 public:
  /// Borrows the computation's graph. `names` and `counts` go into reports.
  Stages(Engine& engine, const plan::Computation& computation, std::vector<std::string> names = {},
         RuleCounts counts = {});

  /// The results. The engine can then apply the updates.
  std::vector<Tensor> run(const Given& given) { return run(given, true); }
  /// Plans, and runs no more than that takes.
  void plan(const Given& given) { run(given, false); }

 private:
  struct Cached {
    std::shared_ptr<CompiledPlan> plan;
    int64_t lastUse = 0;
  };
  struct Stage {
    Values sizes;   ///< the scalars that it takes as constants
    Values handed;  ///< what it reads of earlier stages
    plan::Computation computation;
    std::vector<const Node*> nodes;  ///< those that it computes, oldest first
    std::vector<const Node*> calls;  ///< the host calls that follow it
    std::map<Ints, Cached> plans;
  };
  using Known = std::unordered_map<Value, Tensor>;

  void cut(const plan::Computation& computation);
  std::vector<Tensor> run(const Given& given, bool finish);
  const std::shared_ptr<CompiledPlan>& planOf(Stage& stage, const Given& given, const Known& known);
  std::shared_ptr<CompiledPlan> compile(const Stage& stage, const Ints& sizes, const Known& known);
  std::vector<Tensor> execute(const Stage& stage, CompiledPlan& plan, const Given& given,
                              const Known& known) const;

  Engine& engine_;
  std::vector<std::string> names_;
  RuleCounts counts_;
  std::vector<Stage> stages_;
  int64_t clock_ = 0;
};

}  // namespace regrad::session
