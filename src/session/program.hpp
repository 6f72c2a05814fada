#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "session/engine.hpp"
#include "session/signature.hpp"
#include "session/stages.hpp"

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

/// One computation of a session, such as its training step. It is built once, with dynamic axes
/// symbolic, and planned for each set of shapes that it meets.
///
/// Where building must know a value, such as the condition of an If, it observes that value under
/// the feed at hand. The result is a trace, which serves all feeds that give the same answers.
class Program {
 public:
  using Builder = std::function<Recipe(BuildContext&)>;

  Program(Engine& engine, FeedRules rules, Builder builder);
  ~Program();

  /// Builds for the declared inputs where that needs no feed, so that a bad model fails early.
  void prepare();
  /// Plans ahead of `compute`. Both throw on a feed that does not fit.
  void planFor(const Feed& feed) { run(feed, false); }
  /// The results. The engine can then apply the updates.
  Tensors compute(const Feed& feed) { return run(feed, true); }
  /// After a `compute` whose loss or gradients were not finite: ": " and the cause, or else "".
  std::string whereNotFinite(const Feed& feed);

 private:
  struct Trace;
  /// What the types and shapes of a feed settle.
  struct Fit {
    std::shared_ptr<const Signature> signature;
    std::map<std::string, int64_t> symbols;
  };

  Tensors run(const Feed& feed, bool finish);
  const Fit& fitOf(const Feed& feed);
  std::optional<Tensors> replay(const Fit& fit, const Given& given, bool finish);
  Trace& build(std::shared_ptr<const Signature> signature, const Given* given);

  Engine& engine_;
  FeedRules rules_;
  Builder builder_;
  std::list<Trace> traces_;  ///< the last used first
  std::unordered_map<std::string, Fit> fits_;
  std::string key_;
};

}  // namespace regrad::session
