#pragma once

#include <memory>
#include <utility>

#include "base/error.hpp"
#include "base/function_ref.hpp"
#include "base/interned.hpp"
#include "ir/node.hpp"

namespace regrad {

/// An Error that already names its node.
class NodeError : public Error {
 public:
  NodeError(const Origin& origin, const Error& cause)
      : Error(origin && dynamic_cast<const NodeError*>(&cause) == nullptr
                  ? *origin + ": " + cause.what()
                  : cause.what()) {}
};

/// Owns nodes, and builds them. Asking twice for one expression gives one node, and a small result
/// of constants is a constant at once. A computation is the nodes behind some values; a graph has
/// no list of outputs, and a rewrite adds nodes rather than editing them.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Values add(const Primitive& op, const Values& inputs, Attributes attributes = {},
             const Shape& dims = {});
  /// With the op and the attributes of `like`, which may be of another graph.
  Values addLike(const Node& like, const Values& inputs, const Shape& dims);

  Value input(const InputKey& key, const Type& type);
  Value input(const std::string& fed, const Type& type) {
    return input(InputKey{.name = fed}, type);
  }
  /// An input that is like no other.
  Value standIn(const Type& type, InputKey::Kind kind = InputKey::Kind::standIn) {
    return input({kind, "", {size()}}, type);
  }
  Dim symbol(const std::string& name);
  Value constant(const Tensor& tensor);
  Value scalar(double value, DType dtype);
  /// An int64 scalar.
  Value scalar(Dim dim);

  /// Gives the contents that a value has under the feed for which the graph is being built. What is
  /// built on an answer serves only the feeds that give the same. `context` lists values that later
  /// questions will start from, and so are worth remembering.
  std::function<Tensor(Value, const Values& context)> observer;

  int64_t size() const { return std::ssize(nodes_); }
  const Node& node(int64_t id) const { return nodes_[id]; }

  /// Runs `build`. The nodes that it adds come from `origin`, which its errors name.
  template <class Build>
  auto within(const Origin& origin, Build build) {
    return withinScope({&origin, false}, build);
  }
  /// The same with the origin of `like`, which may be of another graph.
  template <class Build>
  auto within(const Node& like, Build build) {
    borrowFrom(like.graph());
    return withinScope({&like.origin(), true}, build);
  }

 private:
  /// What nodes point to, and so do those that are rebuilt from them in other graphs.
  struct Lasting;
  struct Scope {
    const Origin* origin = &kNoOrigin;
    bool isLasting = true;
  };
  /// A node that was never added, because constants took its place.
  struct Folded {
    const Form* form;
    Values inputs;
    Values results;
  };

  template <class Build>
  auto withinScope(Scope scope, Build& build) {
    struct Restore {
      Scope& current;
      Scope outer;
      ~Restore() { current = outer; }
    } const restore{scope_, std::exchange(scope_, scope)};
    try {
      return build();
    } catch (const Error& error) {
      if (!*scope.origin) throw;
      throw NodeError(*scope.origin, error);
    }
  }

  void borrowFrom(const Graph& other) {
    if (&other != this && other.lasting_.get() != lastLender_) borrowAnew(other);
  }
  void borrowAnew(const Graph& other);

  Values addOfForm(const Form& form, const Values& inputs);
  /// The graph's own form that equals `form`, whose operands this sets. If there is none yet,
  /// `complete` gives it its results, and makes its attributes last.
  template <class Complete>
  const Form& intern(Form& form, const Values& inputs, Complete complete);
  const Results& resultsOf(const Types& types);
  Node draft(const Form& form, const Values& inputs);

  std::shared_ptr<Lasting> lasting_;
  const Lasting* lastLender_ = nullptr;
  Interned<Results> results_;
  Interned<Form> forms_;
  Interned<Folded> folded_;
  Interned<Node> nodes_;
  uint32_t values_ = 0;
  Scope scope_;
};

/// Adds a node with at least one input and exactly one result.
inline Value make(const Primitive& op, const Values& inputs, Attributes attributes = {},
                  const Shape& dims = {}) {
  return inputs.at(0).graph().add(op, inputs, std::move(attributes), dims)[0];
}

/// The nodes that `values` depend on, through inputs and dims, oldest first. The search does not
/// enter nodes that are `known`.
std::vector<const Node*> nodesBehind(const Values& values);
std::vector<const Node*> nodesBehind(const Values& values, FunctionRef<bool(const Node&)> known);

/// Whether `node` has a reference kernel, constant inputs and static shapes.
bool canFold(const Node& node);
/// The results of such a node, as constants.
Values fold(const Node& node);

}  // namespace regrad
