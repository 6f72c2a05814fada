#include "ir/rewriter.hpp"

#include "base/interrupt.hpp"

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

}  // namespace

Values Rewriter::rebuild(const Values& values, int depth) {
  require(depth < kMostDepth, "the patterns do not reach a fixed point");
  const auto known = [this](const Node& node) { return results_.contains(node.output()); };
  for (const Node* node : nodesBehind(values, known)) {
    if (node->id() > kInterruptibleNodes) pollInterrupt();
    if (known(*node)) continue;  // a replacement has used it meanwhile
    const Values results =
        target_.within(node->origin(), [&] { return rebuildNode(*node, depth); });
    for (int i = 0; i < std::ssize(results); ++i) results_[node->output(i)] = results[i];
  }
  Values results;
  for (const Value value : values) results.push_back(value ? results_.at(value) : Value());
  return results;
}

Values Rewriter::rebuildNode(const Node& node, int depth) {
  Values inputs;
  for (const Value input : node.inputs()) inputs.push_back(results_.at(input));
  Shape dims = node.dims();
  for (Dim& dim : dims) {
    if (!dim.isStatic()) dim = Dim(results_.at(dim.value()));
    if (!dim.isStatic() && staticDims_) dim = requireConstant(dim.value()).item<int64_t>();
  }
  const bool unchanged =
      &node.graph() == &target_ && inputs == node.inputs() && dims == node.dims();
  Values results = unchanged ? node.outputs()
                             : target_.add(node.op(), inputs, node.attributes(), std::move(dims));
  for (Value& result : results) result = settle(result, depth);
  return results;
}

/// Applies the rule to the node of `value`, whose inputs are settled.
Value Rewriter::settle(Value value, int depth) {
  if (!rule_) return value;
  if (const auto found = results_.find(value); found != results_.end()) return found->second;
  const Node& node = value.node();
  Values results = node.outputs();
  if (const Replacement replacement = rule_(node)) {
    checkReplacement(node, replacement.values);
    results = rebuild(replacement.values, depth + 1);
  }
  for (int i = 0; i < std::ssize(results); ++i) results_[node.output(i)] = results[i];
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
