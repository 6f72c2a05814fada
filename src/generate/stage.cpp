#include "generate/stage.hpp"

#include "generate/in_place.hpp"
#include "generate/joined_masks.hpp"
#include "generate/limits.hpp"
#include "model/lowered_model.hpp"
#include "onnx/format/source_files.hpp"
#include "ops/cache.hpp"
#include "ops/ops.hpp"

namespace regrad::generate {
namespace {

// The names in a stage's own feed and results. Those of the pasts are their numbers.
constexpr const char* kTokens = "tokens";
constexpr const char* kCount = "count";  // of the tokens, without any padding to a fixed length
constexpr const char* kHeld = "held";
constexpr const char* kPrompt = "prompt";
constexpr const char* kEncoded = "encoded";
constexpr const char* kResult = "result";

/// A vector, on the last of the input's axes.
Value asInput(Value list, const TensorInfo& info) {
  Shape shape(info.has_rank ? info.shape.size() : 2, 1);
  if (shape.empty()) return ops::cast(ops::reshape(list, {}), info.dtype);
  for (size_t axis = 0; axis + 1 < info.shape.size(); ++axis) {
    if (const auto* size = std::get_if<int64_t>(&info.shape[axis])) shape[axis] = *size;
  }
  shape.back() = list.dim(0);
  return ops::broadcast(ops::cast(list, info.dtype), shape);
}

/// A one for each of `count` tokens, and zeros up to a length that the file fixes.
Value maskFor(const TensorInfo& info, Graph& graph, Dim count) {
  require(info.shape.size() <= 2,
          "the input '{}' is {}, but a generator gives a mask of one number for each token",
          info.name, detail::shape_text(info));
  if (const auto* size = info.shape.empty() ? nullptr : std::get_if<int64_t>(&info.shape.back()))
    return asInput(ops::iota(graph, *size) < graph.scalar(count), info);
  const Value one = asInput(ops::full(graph, {1}, 1, info.dtype), info);
  Shape shape = one.shape();
  shape.back() = count;
  return ops::broadcast(one, shape);
}

/// Notes the conditions of branches, while it lives.
class ConditionLog {
 public:
  explicit ConditionLog(Graph& graph) : graph_(graph), observer_(graph.observer) {
    graph.observer = [this](Value value, const Values& context) {
      if (value.dtype() == DType::boolean && ops::countOf(value.shape()) == 1)
        conditions.push_back(value);
      return observer_(value, context);
    };
  }
  ConditionLog(const ConditionLog&) = delete;
  ConditionLog& operator=(const ConditionLog&) = delete;
  ~ConditionLog() { graph_.observer.swap(observer_); }

  Values conditions;

 private:
  Graph& graph_;
  decltype(Graph::observer) observer_;
};

}  // namespace

Stage::Stage(Runtime& runtime, const onnx::File& file, const Ports& ports,
             const std::vector<Past>& pasts, Kind kind, DType cacheType)
    : file_(file),
      ports_(ports),
      pasts_(pasts),
      kind_(kind),
      function_(
          runtime, rules(cacheType), [this](const TraceContext& context) { return trace(context); },
          onnx::mappedFilesOf(file.message())) {
  onnx::requireSupported(file);
  for (const std::string& warning : file.warnings()) runtime.warn(warning);
}

FeedRules Stage::rules(DType cacheType) const {
  const std::optional<int64_t> fixed = ports_.fixedLength(Role::tokens);
  FeedRules rules{.required = {{kTokens, DType::int64, {fixed ? Axis(*fixed) : Axis(kTokens)}},
                               {kCount, DType::int64, {}},
                               {kHeld, DType::int64, {}},
                               {kPrompt, DType::int64, {kPrompt}}}};
  if (const TensorInfo* encoded = ports_.find(Role::encoded)) {
    TensorInfo& info = rules.required.emplace_back(*encoded);
    info.name = kEncoded;
    if (info.shape.size() == 3) std::tie(info.shape[0], info.shape[1]) = std::pair(1, kPrompt);
  }
  for (size_t i = 0; takesPasts() && i < pasts_.size(); ++i) {
    const Past& past = pasts_[i];
    TensorInfo info{std::to_string(i), past.dtype, {past.empty.begin(), past.empty.end()}};
    if (past.axis) info.shape[*past.axis] = past.isOfPrompt ? kPrompt : kHeld;
    if (isInPlace(past))
      info = {info.name, cacheType, {"blocks", ops::kCacheBlock * past.rowSize()}};
    rules.required.push_back(info);
  }
  return rules;
}

Run Stage::call(const Step& step, bool finish) {
  const int64_t count = std::ssize(step.tokens);
  Tokens tokens(step.tokens.begin(), step.tokens.end());
  tokens.resize(ports_.fixedLength(Role::tokens).value_or(count));
  Feed feed = {{kTokens, {tokens.data(), {std::ssize(tokens)}}},
               {kCount, {&count, {}}},
               {kHeld, {&step.held, {}}},
               {kPrompt, {step.prompt.data(), {std::ssize(step.prompt)}}}};
  if (ports_.find(Role::encoded) != nullptr) feed.emplace(kEncoded, *step.encoded);
  for (size_t i = 0; takesPasts() && i < pasts_.size(); ++i)
    feed.emplace(std::to_string(i), step.pasts[i]);
  return function_.run(feed, finish);
}

Stage::Results Stage::run(const Step& step) {
  Run run = call(step, true);
  Results results{std::move(run.results.at(kResult)), {}, std::move(run.plans)};
  results.presents.resize(pasts_.size());
  for (size_t i = 0; i < pasts_.size(); ++i) {
    if (gives(pasts_[i])) results.presents[i] = std::move(run.results.at(std::to_string(i)));
  }
  return results;
}

Value Stage::inputFor(const Ports::Input& input, const TraceContext& context,
                      const Lengths& lengths) const {
  Graph& graph = context.graph;
  const auto& [info, role] = input;
  const auto number = [&](Value x) { return asInput(ops::reshape(x, {1}), input.info); };
  const Value prompt = context.feed.at(kPrompt);
  const Dim real = lengths.count.isStatic() ? Dim(context.feed.at(kCount)) : lengths.count;
  switch (role) {
    case Role::tokens: return asInput(context.feed.at(kTokens), info);
    case Role::mask: return maskFor(info, graph, lengths.held + (lengths.count == 1 ? 1 : real));
    case Role::positions:
      // One number is the position of the first.
      if (info.has_rank && ports_.fixedLength(role).value_or(info.shape.empty() ? 1 : 0) == 1)
        return number(graph.scalar(lengths.held));
      return asInput(ops::iota(graph, lengths.count) + graph.scalar(lengths.held), info);
    case Role::zeros: return asInput(ops::full(graph, {lengths.count}, 0, info.dtype), info);
    case Role::held: return number(graph.scalar(lengths.held));
    case Role::rowsKept: return number(graph.scalar(lengths.count.isStatic() ? lengths.count : 1));
    case Role::usesPast: return number(graph.scalar(takesPasts() ? 1 : 0));
    case Role::prompt: return asInput(prompt, info);
    case Role::promptMask: return maskFor(info, graph, prompt.dim(0));
    default: return context.feed.at(kEncoded);
  }
}

Value Stage::pastFor(size_t index, const TraceContext& context, const Lengths& lengths) const {
  const Past& past = pasts_[index];
  Shape shape = shapeOf(past.empty);
  if (!takesPasts()) return ops::full(context.graph, shape, 0, past.dtype);
  if (!isInPlace(past)) return context.feed.at(std::to_string(index));
  shape[past.axis.value_or(0)] = lengths.held;
  return context.graph.standIn({past.dtype, shape});
}

Value Stage::lastRow(Value logits, const TraceContext& context) const {
  using namespace ops;
  require(isFloat(logits.dtype()) && logits.rank() >= 1 && logits.rank() <= 3,
          "the output '{}' is {}, and so is no list of logits", ports_.result,
          toString(logits.type()));
  const int64_t axis = logits.rank() - 2;
  const int64_t padded = ports_.fixedLength(Role::tokens).value_or(1);
  if (padded > 1) {
    require(
        axis >= 0 && mayEqual(logits.dim(axis), padded),
        "the model takes exactly {} tokens and scores only the last, so it cannot continue fewer",
        padded);
    logits = gather(logits, withRank(context.feed.at(kCount) - 1, logits.rank()), axis);
  } else if (axis >= 0) {
    logits = sliceAxis(logits, axis, logits.dim(axis) - 1, 1);
  }
  if (logits.rank() == 3) logits = sliceAxis(logits, 0, 0, 1);
  return cast(reshape(logits, {logits.dim(-1)}), DType::float32);
}

Outputs Stage::trace(const TraceContext& context) {
  const Value held = context.feed.at(kHeld);
  const bool hasCache = takesPasts() && !pasts_.empty();
  const Lengths lengths{held, hasCache ? ops::maxDim(Dim(held), 0) : 0,
                        context.feed.at(kTokens).dim(0)};
  TraceContext bound = context;
  bound.feed.clear();
  for (const Ports::Input& input : ports_.inputs)
    bound.feed[input.info.name] = inputFor(input, context, lengths);
  for (size_t i = 0; i < ports_.pasts.size(); ++i)
    bound.feed[pasts_[i].name] = pastFor(i, context, lengths);
  const ConditionLog log(context.graph);
  const LoweredModel model(file_, bound, {});

  const Value whole = model.tensor(ports_.result);
  Values values = {kind_ == Kind::encoder ? whole : lastRow(whole, context)};
  std::vector<std::string> names = {kResult};
  if (!std::exchange(isTraced_, true)) {
    findings_.longFrom = turningPoint(log.conditions, lengths);
    if (!findings_.longFrom) findings_.context = contextOf(whole, lengths);
    if (kind_ != Kind::encoder) findings_.vocabulary = vocabularyOf(whole, lengths);
  }
  // Those in place come last.
  for (const bool inPlace : {false, true}) {
    for (size_t i = 0; i < pasts_.size(); ++i) {
      if (!gives(pasts_[i]) || isInPlace(pasts_[i]) != inPlace) continue;
      values.push_back(model.tensor(pasts_[i].present));
      names.push_back(std::to_string(i));
    }
  }
  if (kind_ == Kind::inPlace) values = readingInPlace(values, context, bound.feed, lengths);
  Outputs outputs;
  for (size_t i = 0; i < names.size(); ++i) outputs.add(names[i], values[i]);
  return outputs;
}

Values Stage::readingInPlace(const Values& lowered, const TraceContext& context,
                             const std::map<std::string, Value>& bindings, const Lengths& lengths) {
  std::vector<std::string> warnings;
  const auto recognised = [&](const Values& all) {
    return context.runtime.compiler.prepare({all}, context.counts, warnings).results;
  };
  Values values = recognised(lowered);
  if (const Values joined = withMasksJoined(values); joined != values) values = recognised(joined);
  const size_t others = values.size() - std::ranges::count_if(pasts_, &Past::grows);
  std::vector<GrowingTensor> tensors;
  for (size_t i = 0; i < pasts_.size(); ++i) {
    if (!pasts_[i].grows()) continue;
    tensors.push_back({bindings.at(pasts_[i].name), values[others + tensors.size()],
                       pasts_[i].axis.value_or(0), context.feed.at(std::to_string(i))});
  }
  values.resize(others);
  const std::optional<InPlace> made = withCacheInPlace(values, tensors, lengths);
  if (!made || (!findings_.layouts.empty() && findings_.layouts != made->layouts))
    throw NeedsWholeCache();
  findings_.layouts = made->layouts;
  context.counts[std::string(kInPlaceName)] += std::ssize(tensors);
  return made->results;
}

}  // namespace regrad::generate
