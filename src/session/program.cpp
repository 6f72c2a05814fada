#include "session/program.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "ops/containers.hpp"
#include "session/containers.hpp"
#include "session/not_finite.hpp"
#include "session/observer.hpp"

namespace regrad::session {
namespace {

constexpr size_t kMostTraces = 32;
constexpr size_t kMostFits = 256;
/// Whole runs that may be spent on traces that turn out not to fit, before building anew.
constexpr int kMostWastedRuns = 2;

/// A value that building observed, and what it was.
struct Guard {
  Value value;
  Tensor answer;
};

bool same(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.size() == 0 || std::memcmp(a.data(), b.data(), a.nbytes()) == 0);
}

/// Whether a value follows from sizes and a few numbers of the feed, and so is best checked first.
bool isCheap(Value value) {
  constexpr int64_t kMostNodes = 32, kMostElements = 64;
  int64_t nodes = 0;
  bool small = true;
  std::ignore = nodesBehind({value}, [&](const Node& node) {
    if (node.source() != Node::Source::data) return true;
    small &= isStatic(node.shape()) && product(sizesOf(node.shape())) <= kMostElements;
    return ++nodes > kMostNodes;
  });
  return small && nodes <= kMostNodes;
}

void appendKey(std::string& key, const TensorView& tensor) {
  const std::array<int64_t, 4> header = {static_cast<int64_t>(tensor.kind()),
                                         static_cast<int64_t>(tensor.dtype()),
                                         std::ssize(tensor.shape()), std::ssize(tensor.items())};
  for (const std::span<const int64_t> part : {std::span<const int64_t>(header), {tensor.shape()}}) {
    if (!part.empty()) key.append(reinterpret_cast<const char*>(part.data()), part.size_bytes());
  }
  for (const Tensor& item : tensor.items()) appendKey(key, item);
}

}  // namespace

struct Program::Trace {
  /// Guards that are computed together: `results` ends in those that `indices` lists.
  struct Checked {
    std::optional<Stages> stages;
    std::vector<size_t> indices;
  };
  /// The first guard that a feed fails, and the answer that it gave.
  struct Refusal {
    const Trace* trace;
    size_t guard;
    Tensor answer;
  };

  std::optional<Refusal> check(const Checked& checked, std::span<const Tensor> results) const {
    results = results.last(checked.indices.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const size_t guard = checked.indices[i];
      if (!same(results[i], guards[guard].answer)) return Refusal{this, guard, results[i]};
    }
    return std::nullopt;
  }

  /// Traces that got the same answers so far went on to ask the same question.
  bool isRuledOutBy(const Refusal& refusal) const {
    const size_t at = refusal.guard;
    return guards.size() > at && !same(guards[at].answer, refusal.answer) &&
           std::ranges::equal(std::span(guards).first(at),
                              std::span(refusal.trace->guards).first(at), same, &Guard::answer,
                              &Guard::answer);
  }

  Tensors named(std::span<const Tensor> leaves) const {
    Tensors results;
    for (size_t i = 0; i < recipe.names.size(); ++i) {
      results.emplace(recipe.names[i], assemble(recipe.computation.results[i], leaves));
    }
    return results;
  }

  std::shared_ptr<const Signature> signature;
  Graph graph;
  Recipe recipe;
  Values prepared;  ///< the recipe's results, with their derivatives resolved
  std::vector<Guard> guards;
  Checked early;
  Checked main;
};

Value BuildContext::state(const std::string& name) const {
  const Tensor& tensor = engine.state.like(name);
  return graph.input(name, {tensor.dtype(), shapeOf(tensor.shape())});
}

Program::Program(Engine& engine, FeedRules rules, Builder builder)
    : engine_(engine), rules_(std::move(rules)), builder_(std::move(builder)) {}

Program::~Program() = default;

void Program::prepare() {
  try {
    if (const std::optional<Signature> signature = rules_.declared()) {
      build(std::make_shared<const Signature>(*signature), nullptr);
    }
  } catch (const NeedsFeed&) {  // NOLINT(bugprone-empty-catch): the first feed meets it again
  }
}

Tensors Program::run(const Feed& feed, bool finish) {
  const Fit& fit = fitOf(feed);
  const Given given{feed, fit.symbols, leavesOf(feed)};
  if (std::optional<Tensors> results = replay(fit, given, finish)) return std::move(*results);
  // A new trace is not checked: rounding could send a comparison the other way for ever.
  Trace& trace = build(fit.signature, &given);
  if (finish) return trace.named(trace.main.stages->run(given));
  trace.main.stages->plan(given);
  return {};
}

std::string Program::whereNotFinite(const Feed& feed) {
  const Given given{feed, fitOf(feed).symbols, leavesOf(feed)};
  const auto reported = engine_.lastPlans;
  std::string cause;
  try {
    cause = findCauseOfNotFinite(engine_, traces_.front().prepared, given);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the search may not fit in memory
  }
  engine_.lastPlans = reported;
  return cause.empty() ? "" : ": " + cause;
}

const Program::Fit& Program::fitOf(const Feed& feed) {
  key_.clear();
  for (const auto& [name, tensor] : feed) {
    key_ += std::to_string(name.size());
    key_ += ':';
    key_ += name;
    appendKey(key_, tensor);
  }
  if (const auto found = fits_.find(key_); found != fits_.end()) return found->second;
  Fit fit{std::make_shared<const Signature>(rules_.signatureOf(feed))};
  for (const Trace& trace : traces_) {
    if (*trace.signature == *fit.signature) fit.signature = trace.signature;
  }
  fit.symbols = fit.signature->sizesIn(feed);
  if (fits_.size() >= kMostFits) fits_.clear();
  return fits_[key_] = std::move(fit);
}

// A trace runs on the hope that its guards hold, and they are checked afterwards. If they do not,
// it may also have failed in any way, and only building anew tells whether that failure is real.
std::optional<Tensors> Program::replay(const Fit& fit, const Given& given, bool finish) {
  std::vector<Trace::Refusal> refusals;
  int wasted = 0;
  for (auto trace = traces_.begin(); trace != traces_.end() && wasted < kMostWastedRuns; ++trace) {
    const auto rulesOut = [&](const Trace::Refusal& refusal) {
      return trace->isRuledOutBy(refusal);
    };
    if (trace->signature != fit.signature && *trace->signature != *fit.signature) continue;
    if (std::ranges::any_of(refusals, rulesOut)) continue;
    std::optional<Trace::Refusal> refusal;
    std::vector<Tensor> results;
    bool isSure = false;
    try {
      if (trace->early.stages)
        refusal = trace->check(trace->early, trace->early.stages->run(given));
      isSure = trace->main.indices.empty();
      if (!refusal && !finish && isSure) {
        trace->main.stages->plan(given);
      } else if (!refusal) {
        ++wasted;
        results = trace->main.stages->run(given);
        refusal = trace->check(trace->main, results);
      }
    } catch (const Error&) {
      if (isSure) throw;
      continue;
    }
    if (refusal) {
      refusals.push_back(*refusal);
      continue;
    }
    traces_.splice(traces_.begin(), traces_, trace);
    return finish ? trace->named(results) : Tensors();
  }
  return std::nullopt;
}

Program::Trace& Program::build(std::shared_ptr<const Signature> signature, const Given* given) {
  std::list<Trace> built(1);
  Trace& trace = built.front();
  trace.signature = std::move(signature);
  RuleCounts counts;
  BuildContext context{trace.graph, counts, engine_, trace.signature->addTo(trace.graph)};

  std::optional<Observer> observer;
  std::unordered_set<Value> asked;
  if (given != nullptr) {
    observer.emplace(engine_, *given);
    trace.graph.observer = [&](Value value, const Values& around) {
      Tensor answer = (*observer)(value, around);
      if (asked.insert(value).second) trace.guards.push_back({value, answer});
      return answer;
    };
  }
  context.measure = [&](const Shape& shape) {
    Ints sizes;
    for (const Dim dim : shape) {
      sizes.push_back(dim.isStatic() || !observer ? dim.get()
                                                  : (*observer)(dim.value()).item<int64_t>());
    }
    return sizes;
  };
  trace.recipe = builder_(context);

  plan::Computation computation{{}, trace.recipe.computation.updates};
  std::vector<std::string> names;
  for (size_t i = 0; i < trace.recipe.names.size(); ++i) {
    ops::appendLeaves(trace.recipe.computation.results[i], computation.results);
    names.resize(computation.results.size(), trace.recipe.names[i]);
  }
  // Preparing may observe more, and guards are prepared along with what they share work with.
  std::vector<std::string> warnings;
  do {
    for (size_t i = computation.results.size() - names.size(); i < trace.guards.size(); ++i) {
      computation.results.push_back(trace.guards[i].value);
    }
    computation = engine_.pipeline.prepare(computation, counts, warnings);
  } while (computation.results.size() < names.size() + trace.guards.size());
  trace.graph.observer = {};
  for (const std::string& warning : warnings) engine_.warn(warning);

  const Values guards(computation.results.begin() + std::ssize(names), computation.results.end());
  computation.results.resize(names.size());
  trace.prepared = computation.results;
  Values cheap;
  for (size_t i = 0; i < guards.size(); ++i) {
    const bool early = isCheap(guards[i]);
    (early ? trace.early : trace.main).indices.push_back(i);
    (early ? cheap : computation.results).push_back(guards[i]);
  }
  if (!cheap.empty()) trace.early.stages.emplace(engine_, plan::Computation{cheap});
  trace.main.stages.emplace(engine_, computation, std::move(names), std::move(counts));

  traces_.splice(traces_.begin(), built);
  if (traces_.size() > kMostTraces) traces_.pop_back();
  return trace;
}

}  // namespace regrad::session
