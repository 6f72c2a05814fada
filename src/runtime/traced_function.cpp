#include "runtime/traced_function.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "ops/containers.hpp"
#include "runtime/not_finite.hpp"
#include "runtime/observer.hpp"
#include "runtime/pullback.hpp"

namespace regrad {
namespace {

constexpr size_t kMostTraces = 32;
constexpr size_t kMostShapes = 256;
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

Tensor mapsOfRows(const Tensor& keys, const Tensor& rows) {
  std::vector<Tensor> maps;
  maps.reserve(rows.shape()[0]);
  for (int64_t i = 0; i < rows.shape()[0]; ++i)
    maps.push_back(Tensor::map(keys, rowOfStack(rows, i)));
  return Tensor::sequence(std::move(maps));
}

/// What `value` stands for: plans see tensors alone. It takes those from the front of `leaves`.
Tensor assemble(Value value, std::span<const Tensor>& leaves) {
  if (!ops::isContainer(value)) return std::exchange(leaves, leaves.subspan(1)).front();
  std::vector<Tensor> parts;
  for (const Value part : value.node().inputs()) parts.push_back(assemble(part, leaves));
  if (value.is(ops::kMap)) return Tensor::map(parts[0], parts[1]);
  if (value.is(ops::kMapRows)) return mapsOfRows(parts[0], parts[1]);
  if (value.node().has("stacked")) {
    const Tensor stack = parts.back();
    parts.pop_back();
    for (int64_t i = 0; i < stack.shape()[0]; ++i) parts.push_back(rowOfStack(stack, i));
  }
  return value.is(ops::kNone) ? Tensor::none() : Tensor::sequence(std::move(parts));
}

}  // namespace

struct TracedFunction::Trace {
  /// Guards that are computed together: `results` ends in those that `indices` lists.
  struct Checked {
    std::optional<Segments> segments;
    std::vector<size_t> indices;
    Run spare;  ///< where it runs
  };
  /// The first guard that a feed fails, and the answer that it gave.
  struct Refusal {
    const Trace* trace;
    size_t guard;
    const Tensor* answer;
  };

  std::optional<Refusal> tryOut(Checked& checked, const Arguments& arguments, bool finish) const {
    if (!checked.segments) return std::nullopt;
    checked.segments->runInto(checked.spare, arguments, finish);
    const std::span results = std::span(checked.spare.leaves).last(checked.indices.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const size_t guard = checked.indices[i];
      if (!same(results[i], guards[guard].answer)) return Refusal{this, guard, &results[i]};
    }
    return std::nullopt;
  }

  /// Traces that got the same answers so far went on to ask the same question.
  bool isRuledOutBy(const Refusal& refusal) const {
    const size_t at = refusal.guard;
    return guards.size() > at && !same(guards[at].answer, *refusal.answer) &&
           std::ranges::equal(std::span(guards).first(at),
                              std::span(refusal.trace->guards).first(at), same, &Guard::answer,
                              &Guard::answer);
  }

  Run named(Run run, const Arguments& arguments) const {
    std::span<const Tensor> leaves = run.leaves;
    for (size_t i = 0; const ResultKey& key : outputs.keys) {
      Tensors& named = key.isInternal ? run.internal : run.results;
      if (const Value result = outputs.computation.results[i++]; ops::isContainer(result)) {
        named.insert_or_assign(key.name, assemble(result, leaves));
      } else {
        named.insert_or_assign(key.name, std::exchange(leaves, leaves.subspan(1)).front());
      }
    }
    if (!pullback) return run;
    leaves = leaves.first(pullback->kept().size());
    run.tape = {pullback, arguments.symbols, {leaves.begin(), leaves.end()}};
    return run;
  }

  /// Makes the run give what its backward pass reads, after its own results.
  void keepForBackward(plan::Computation& computation, std::vector<ResultKey>& keys) {
    const Values& kept = pullback->kept();
    computation.results.insert(computation.results.end(), kept.begin(), kept.end());
    keys.resize(computation.results.size(), {"kept", true, true});
    // The backward pass of fewer results is built later, and asks what that of all has asked.
    graph.observer = [this](Value value, const Values& /*context*/) {
      const auto guard = std::ranges::find(guards, value, &Guard::value);
      if (guard == guards.end()) throw NeedsFeed();
      return guard->answer;
    };
  }

  std::shared_ptr<const FeedSignature> signature;
  Graph graph;
  Outputs outputs;
  Values prepared;  ///< the results, with their derivatives resolved
  std::vector<Guard> guards;
  Checked early;
  Checked main;
  std::shared_ptr<Pullback> pullback;
};

Value TraceContext::state(const std::string& name) const {
  const Tensor& tensor = runtime.state.like(name);
  return graph.input({InputKey::Kind::state, name}, {tensor.dtype(), shapeOf(tensor.shape())});
}

TracedFunction::TracedFunction(Runtime& runtime, FeedRules rules, Body body, MappedFiles files)
    : runtime_(runtime),
      rules_(std::move(rules)),
      body_(std::move(body)),
      files_(std::move(files)) {}

TracedFunction::~TracedFunction() = default;

void TracedFunction::prepare() {
  try {
    if (const std::optional<FeedSignature> signature = rules_.declared()) {
      build(std::make_shared<const FeedSignature>(*signature), nullptr);
    }
  } catch (const NeedsFeed&) {  // NOLINT(bugprone-empty-catch): the first feed meets it again
  }
}

Run TracedFunction::run(const Feed& feed, bool finish) {
  return files_.guard([&] {
    const Shapes& shapes = shapesOf(feed);
    const Arguments arguments{feed, shapes.symbols};
    std::optional<Run> run = replay(shapes, arguments, finish);
    // A new trace is not checked: rounding could send a comparison the other way for ever.
    if (!run) {
      Trace& trace = build(shapes.signature, &arguments);
      // This plans the cheap guards, so that the next run has nothing left to plan.
      std::ignore = trace.tryOut(trace.early, arguments, true);
      run = trace.main.segments->run(arguments, finish);
    }
    return finish ? traces_.front().named(std::move(*run), arguments) : std::move(*run);
  });
}

void TracedFunction::recycle(Run run) { traces_.front().main.spare = std::move(run); }

std::string TracedFunction::whereNotFinite(const Feed& feed) {
  const Arguments arguments{feed, shapesOf(feed).symbols};
  try {
    const std::string cause = findCauseOfNotFinite(runtime_, traces_.front().prepared, arguments);
    return cause.empty() ? "" : ": " + cause;
  } catch (const Error&) {  // the search may not fit in memory
    return "";
  }
}

const TracedFunction::Shapes& TracedFunction::shapesOf(const Feed& feed) {
  key_.clear();
  for (const auto& [name, tensor] : feed) {
    key_ += std::to_string(name.size());
    key_ += ':';
    key_ += name;
    appendKey(key_, tensor);
  }
  if (const auto found = shapes_.find(key_); found != shapes_.end()) return found->second;
  Shapes shapes{std::make_shared<const FeedSignature>(rules_.signatureOf(feed))};
  for (const Trace& trace : traces_) {
    if (*trace.signature == *shapes.signature) shapes.signature = trace.signature;
  }
  shapes.symbols = shapes.signature->sizesIn(feed);
  if (shapes_.size() >= kMostShapes) shapes_.clear();
  return shapes_[key_] = std::move(shapes);
}

// A trace runs on the hope that its guards hold, and they are checked afterwards. If they do not,
// it may also have failed in any way, and only building anew tells whether that failure is real.
std::optional<Run> TracedFunction::replay(const Shapes& shapes, const Arguments& arguments,
                                          bool finish) {
  SmallVector<Trace::Refusal, kMostTraces> refusals;
  int wasted = 0;
  for (auto trace = traces_.begin(); trace != traces_.end() && wasted < kMostWastedRuns; ++trace) {
    const auto rulesOut = [&](const Trace::Refusal& refusal) {
      return trace->isRuledOutBy(refusal);
    };
    if (trace->signature != shapes.signature && *trace->signature != *shapes.signature) continue;
    if (std::ranges::any_of(refusals, rulesOut)) continue;
    std::optional<Trace::Refusal> refusal;
    bool isSure = false;
    try {
      refusal = trace->tryOut(trace->early, arguments, true);
      isSure = trace->main.indices.empty();
      if (!refusal) {
        ++wasted;
        refusal = trace->tryOut(trace->main, arguments, finish || !isSure);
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
    return std::exchange(trace->main.spare, {});
  }
  return std::nullopt;
}

TracedFunction::Trace& TracedFunction::build(std::shared_ptr<const FeedSignature> signature,
                                             const Arguments* arguments) {
  std::list<Trace> built(1);
  Trace& trace = built.front();
  trace.signature = std::move(signature);
  RuleCounts counts;
  TraceContext context{trace.graph, counts, runtime_, trace.signature->addTo(trace.graph)};

  std::optional<Observer> observer;
  std::unordered_set<Value> asked;
  if (arguments != nullptr) {
    observer.emplace(runtime_, *arguments);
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
  trace.outputs = body_(context);

  plan::Computation computation{{}, trace.outputs.computation.updates};
  std::vector<ResultKey> keys;
  for (size_t i = 0; i < trace.outputs.keys.size(); ++i) {
    ops::appendLeaves(trace.outputs.computation.results[i], computation.results);
    keys.resize(computation.results.size(), trace.outputs.keys[i]);
  }
  // Preparing may observe more, and guards are prepared along with what they share work with.
  std::vector<std::string> warnings;
  do {
    for (size_t i = computation.results.size() - keys.size(); i < trace.guards.size(); ++i) {
      computation.results.push_back(trace.guards[i].value);
    }
    computation = runtime_.compiler.prepare(computation, counts, warnings);
    if (const auto& rule = trace.outputs.backward)
      trace.pullback = std::make_shared<Pullback>(runtime_, computation, keys, rule);
  } while (computation.results.size() < keys.size() + trace.guards.size());
  trace.graph.observer = {};
  for (const std::string& warning : warnings) runtime_.warn(warning);

  const Values guards(computation.results.begin() + std::ssize(keys), computation.results.end());
  computation.results.resize(keys.size());
  trace.prepared = computation.results;
  if (trace.pullback) trace.keepForBackward(computation, keys);
  Values cheap;
  for (size_t i = 0; i < guards.size(); ++i) {
    const bool early = isCheap(guards[i]);
    (early ? trace.early : trace.main).indices.push_back(i);
    (early ? cheap : computation.results).push_back(guards[i]);
  }
  if (!cheap.empty()) trace.early.segments.emplace(runtime_, plan::Computation{cheap});
  trace.main.segments.emplace(runtime_, computation, std::move(keys), std::move(counts));

  traces_.splice(traces_.begin(), built);
  if (traces_.size() > kMostTraces) forgetOldTrace();
  return trace;
}

// One stays for as long as a Tape of it does.
void TracedFunction::forgetOldTrace() {
  const auto old = std::find_if(traces_.rbegin(), std::prev(traces_.rend()),
                                [](const Trace& trace) { return trace.pullback.use_count() <= 1; });
  if (old != std::prev(traces_.rend())) traces_.erase(std::prev(old.base()));
}

}  // namespace regrad
