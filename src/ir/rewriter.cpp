#include "ir/rewriter.hpp"

#include "base/interrupt.hpp"
#include "base/memory.hpp"

namespace regrad {
namespace {

// Replacements of replacements, this deep, mean that two rules undo each other.
constexpr int kMostDepth = 200;
// Smaller graphs take no time. Among them are those that finish a step, which must not be cut
// short.
constexpr int64_t kInterruptibleNodes = 1 << 17;

void checkReplacement(const Node& node, const Values& values) {
  const auto fits = [](const Type& type, Value value) {
    return value.dtype() == type.dtype && mayEqual(value.shape(), type.shape);
  };
  if (!std::ranges::equal(node.types(), values, fits)) {
    fail("a rule replaced {} of type {} by a value of type {}", node.op().name,
         toString(node.types()[0]), toString(values[0].type()));
  }
}

// Unless they are inlined first, g++ drops the calls of functions that only prefetch.
template <class T>
[[gnu::always_inline]] inline void prefetch(const T* object) {
  const auto* bytes = reinterpret_cast<const char*>(object);
  for (size_t at = 0; at < sizeof(T); at += kAlignment) __builtin_prefetch(bytes + at);
  __builtin_prefetch(bytes + sizeof(T) - 1);
}

/// A run of a large model leaves nothing of its graph in any cache. Each link of the chain from a
/// node to its tensor is asked for some turns after the one before.
[[gnu::always_inline]] inline void prefetchAhead(std::span<const Node* const> nodes) {
  constexpr size_t kTurns = 6;
  if (nodes.size() <= 3 * kTurns) return;
  prefetch(nodes[3 * kTurns]);
  prefetch(&nodes[2 * kTurns]->form());
  if (const Tensor* tensor = nodes[kTurns]->form().constant) prefetch(tensor);
}

}  // namespace

Rewriter::Result& Rewriter::resultOf(Value value) {
  const Graph* graph = &value.graph();
  if (graph == &target_) return ofTarget_[value];
  if (graph != source_) {
    require(source_ == nullptr, "a rewrite met values of several graphs");
    source_ = graph;
  }
  return ofSource_[value];
}

void Rewriter::substitute(Value from, Value to) {
  resultOf(from.node().output()).isDone = true;
  resultOf(from).set(to);
}

Values Rewriter::rebuild(const Values& values, int depth) {
  require(depth < kMostDepth, "the patterns do not reach a fixed point");
  const auto known = [this](const Node& node) { return resultOf(node.output()).isDone; };
  return rebuild(values, nodesBehind(values, known), depth);
}

Values Rewriter::rebuild(const Values& values, std::span<const Node* const> nodes, int depth) {
  for (size_t at = 0; at < nodes.size(); ++at) {
    prefetchAhead(nodes.subspan(at));
    const Node* node = nodes[at];
    if (node->id() > kInterruptibleNodes) pollInterrupt();
    if (resultOf(node->output()).isDone) continue;  // a replacement has used it meanwhile
    const Values results = target_.within(*node, [&] { return rebuildNode(*node, depth); });
    for (int i = 0; i < std::ssize(results); ++i) resultOf(node->output(i)).set(results[i]);
  }
  Values results;
  for (const Value value : values) results.push_back(value ? resultOf(value).value() : Value());
  return results;
}

Values Rewriter::rebuildNode(const Node& node, int depth) {
  Values inputs;
  for (const Value input : node.inputs()) inputs.push_back(resultOf(input).value());
  Shape dims = node.dims();
  for (Dim& dim : dims) {
    if (!dim.isStatic()) dim = Dim(resultOf(dim.value()).value());
    if (staticDims_) dim = dim.get();
  }
  const bool unchanged =
      &node.graph() == &target_ && inputs == node.inputs() && dims == node.dims();
  Values results = unchanged ? node.outputs() : target_.addLike(node, inputs, dims);
  for (Value& result : results) result = settle(result, depth);
  return results;
}

/// Applies the rule to the node of `value`, whose inputs are settled.
Value Rewriter::settle(Value value, int depth) {
  if (!rule_) return value;
  if (const Result& settled = resultOf(value); settled.isDone) return settled.value();
  const Node& node = value.node();
  Values results = node.outputs();
  if (const Replacement replacement = rule_(node)) {
    checkReplacement(node, replacement.values);
    results = rebuild(replacement.values, depth + 1);
  }
  for (int i = 0; i < std::ssize(results); ++i) resultOf(node.output(i)).set(results[i]);
  return results[value.index()];
}

std::optional<Tensor> evaluate(Value value) {
  if (const Tensor* tensor = value.constant()) return *tensor;
  if (value.node().source() != Node::Source::constants) return std::nullopt;
  Rewriter folder(value.graph(), [](const Node& node) -> Replacement {
    if (canFold(node)) return fold(node);
    if (node.op().expand != nullptr) return node.op().expand(node);
    return std::nullopt;
  });
  const Tensor* tensor = folder(value).constant();
  return tensor != nullptr ? std::optional(*tensor) : std::nullopt;
}

Tensor requireConstant(Value value, const Values& context) {
  if (std::optional<Tensor> tensor = evaluate(value)) return *tensor;
  if (value.graph().observer) return value.graph().observer(value, context);
  throw NeedsFeed();
}

}  // namespace regrad
