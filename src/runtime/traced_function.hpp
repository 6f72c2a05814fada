#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/mapped_files.hpp"
#include "runtime/feed.hpp"
#include "runtime/segments.hpp"

namespace regrad {

/// What a function's graph is built from.
struct TraceContext {
  Graph& graph;
  RuleCounts& counts;
  const Runtime& runtime;
  std::map<std::string, Value> feed;
  /// The sizes that a shape has under the feed at hand.
  std::function<Ints(const Shape&)> measure{};

  /// An input for one of the runtime's lasting tensors.
  Value state(const std::string& name) const;
};

struct BackwardRule;

/// What tracing gives: named results, and the updates of the state.
struct Outputs {
  void add(const std::string& name, Value result, bool isInternal = false) {
    keys.push_back({name, isInternal});
    computation.results.push_back(result);
  }
  void addInternal(const std::string& name, Value result) { add(name, result, true); }
  void update(Value state, Value next) { computation.updates.push_back({state, next}); }

  std::vector<ResultKey> keys;
  plan::Computation computation;
  std::shared_ptr<const BackwardRule> backward{};  ///< with one, each run leaves a Tape
};

/// One computation of a session, such as its training step. It is built once, with dynamic axes
/// symbolic, and planned for each set of shapes that it meets.
///
/// Where building must know a value, such as the condition of an If, it observes that value under
/// the feed at hand. The result is a trace, which serves all feeds that give the same answers.
class TracedFunction {
 public:
  using Body = std::function<Outputs(TraceContext&)>;

  /// A run counts only if `files`, which its constants lie in, are unchanged afterwards.
  TracedFunction(Runtime& runtime, FeedRules rules, Body body, MappedFiles files = {});
  ~TracedFunction();

  /// Builds for the declared inputs where that needs no feed, so that a bad model fails early.
  void prepare();
  /// Throws on a feed that does not fit. Without `finish` it only plans ahead.
  Run run(const Feed& feed, bool finish = true);
  /// Takes back the last run, whose results are done with. Once it has met its shapes, a later run
  /// then allocates nothing.
  void recycle(Run run);
  /// After a run whose loss or gradients were not finite: ": " and the cause, or else "".
  std::string whereNotFinite(const Feed& feed);

 private:
  struct Trace;
  /// What the types and shapes of a feed settle.
  struct Shapes {
    std::shared_ptr<const FeedSignature> signature;
    std::map<std::string, int64_t> symbols;
  };

  const Shapes& shapesOf(const Feed& feed);
  std::optional<Run> replay(const Shapes& shapes, const Arguments& arguments, bool finish);
  Trace& build(std::shared_ptr<const FeedSignature> signature, const Arguments* arguments);
  void forgetOldTrace();

  Runtime& runtime_;
  FeedRules rules_;
  Body body_;
  MappedFiles files_;
  std::list<Trace> traces_;  ///< the last used first
  std::unordered_map<std::string, Shapes> shapes_;
  std::string key_;
};

}  // namespace regrad
