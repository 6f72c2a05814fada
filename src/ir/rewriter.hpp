#pragma once

#include <functional>
#include <optional>
#include <span>

#include "ir/graph.hpp"
#include "ir/value_map.hpp"

namespace regrad {

/// The values that take the place of a node's results; none where a rule does not match.
struct Replacement {
  Replacement(std::nullopt_t /*no match*/) {}
  Replacement(Value value) : values{value} {}
  Replacement(Values results) : values(std::move(results)) {}
  explicit operator bool() const { return !values.empty(); }
  Values values;
};

/// Rebuilds computations in a target graph, which may be their own or one other, oldest node first.
/// Each rebuilt node is offered to a rule, and so is each node of a replacement, until the rule
/// matches no more. Any value can be asked for, so a tensor that a replacement bypasses is still
/// there for whoever wants it.
class Rewriter {
 public:
  using Rule = std::function<Replacement(const Node&)>;

  explicit Rewriter(Graph& target, Rule rule = {}) : target_(target), rule_(std::move(rule)) {}

  /// Puts `to`, a value of the target, wherever `from` is used. Any other results of its node that
  /// are used must be substituted too.
  void substitute(Value from, Value to);
  /// Computes every Dim, which must by then depend on constants alone.
  void makeDimsStatic() { staticDims_ = true; }

  /// An absent value stays absent.
  Values operator()(const Values& values) { return rebuild(values, 0); }
  Value operator()(Value value) { return rebuild({value}, 0)[0]; }
  /// Saves the search where the caller knows the nodes behind the values, oldest first.
  Values operator()(const Values& values, std::span<const Node* const> nodes) {
    return rebuild(values, nodes, 0);
  }

 private:
  struct Result {
    Value value() const { return {node, index}; }
    void set(Value to) { *this = {to ? &to.node() : nullptr, to.index(), true}; }

    const Node* node = nullptr;
    int index = 0;
    bool isDone = false;
  };

  Values rebuild(const Values& values, int depth);
  Values rebuild(const Values& values, std::span<const Node* const> nodes, int depth);
  Values rebuildNode(const Node& node, int depth);
  Value settle(Value value, int depth);
  Result& resultOf(Value value);

  Graph& target_;
  Rule rule_;
  bool staticDims_ = false;
  const Graph* source_ = nullptr;  ///< where that is not the target
  ValueMap<Result> ofSource_, ofTarget_;
};

/// The contents of `value`, if it depends on constants alone.
std::optional<Tensor> evaluate(Value value);
/// The same, but asks the graph's observer where it does not. Throws NeedsFeed if there is none.
Tensor requireConstant(Value value, const Values& context = {});

}  // namespace regrad
