#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "session/engine.hpp"
#include "session/signature.hpp"

namespace regrad::session {

/// What a program's graph is built from.
struct BuildContext {
  Graph& graph;
  RuleCounts& counts;
  const Engine& engine;
  std::map<std::string, Value> feed;
  /// The sizes that a shape has under the feed at hand.
  std::function<Ints(const Shape&)> measure{};

  /// An input for one of the engine's lasting tensors.
  Value state(const std::string& name) const;
};

/// A computation whose results have names.
struct Recipe {
  void add(const std::string& name, Value result) {
    names.push_back(name);
    computation.results.push_back(result);
  }
  std::vector<std::string> names;
  plan::Computation computation;
};

/// A recipe for one set of shapes, ready to run.
struct CompiledPlan : Recipe {
  Graph graph;
  RuleCounts counts;
  std::unique_ptr<plan::Executable> executable;
  std::vector<const void*> inputs;
  std::vector<std::pair<size_t, std::string>> fedInputs;  ///< which of `inputs` the feed gives
};

/// One computation of a session, such as its training step. It is built once with dynamic axes
/// symbolic, and planned for each set of shapes that it meets.
class Program {
 public:
  using Builder = std::function<Recipe(BuildContext&)>;

  Program(Engine& engine, FeedRules rules, Builder builder)
      : engine_(engine), rules_(std::move(rules)), builder_(std::move(builder)) {}

  /// Builds for the declared inputs where that needs no feed, so that a bad model fails early.
  void prepare();
  /// Throws on a feed that does not fit.
  std::shared_ptr<CompiledPlan> planFor(const Feed& feed);
  /// The results. The engine's last plan can then apply the updates.
  Tensors compute(const Feed& feed);

 private:
  struct Prepared : Recipe {
    Graph graph;
    RuleCounts counts;
  };
  struct Cached {
    std::shared_ptr<CompiledPlan> plan;
    int64_t lastUse = 0;
  };

  void writeKey(const Feed& feed);
  std::shared_ptr<CompiledPlan> compile(const Feed& feed);
  std::shared_ptr<Prepared> prepared(const Signature& signature, const Feed& feed);
  std::shared_ptr<CompiledPlan> specialize(Prepared& prepared, const Signature& signature,
                                           const Feed& feed);
  void learn(const NeedsFeed& need, const Feed& feed, bool whileBuilding);

  Engine& engine_;
  FeedRules rules_;
  Builder builder_;
  bool buildsForEachFeed_ = false;  ///< where a rank or an attribute depends on the feed
  std::set<std::string> deciding_;  ///< inputs whose values decide a shape
  std::map<Signature, std::shared_ptr<Prepared>> prepared_;
  std::unordered_map<std::string, Cached> plans_;
  int64_t clock_ = 0;
  std::string key_;
  std::vector<void*> results_;
};

}  // namespace regrad::session
