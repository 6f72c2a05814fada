#pragma once

#include <deque>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"
#include "base/function_ref.hpp"
#include "ir/node.hpp"

namespace regrad {

extern const Primitive kInput;     ///< a tensor that each run supplies
extern const Primitive kSymbol;    ///< the size of a dynamic axis of an input
extern const Primitive kConstant;  ///< a tensor that is known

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
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Values add(const Primitive& op, Values inputs, Attributes attributes = {}, Shape dims = {});

  Value input(const std::string& name, const Type& type);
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

  /// Runs `build`. The nodes that it adds come from `origin`, which its errors name.
  template <class Build>
  auto within(const Origin& origin, Build build) {
    struct Restore {
      Origin& current;
      Origin outer;
      ~Restore() { current = outer; }
    } const restore{origin_, std::exchange(origin_, origin)};
    try {
      return build();
    } catch (const Error& error) {
      if (!origin) throw;
      throw NodeError(origin, error);
    }
  }

 private:
  std::deque<Node> nodes_;
  std::unordered_multimap<size_t, const Node*> byHash_;
  Origin origin_;
};

/// Adds a node with at least one input and exactly one result.
inline Value make(const Primitive& op, Values inputs, Attributes attributes = {}, Shape dims = {}) {
  Graph& graph = inputs.at(0).graph();
  return graph.add(op, std::move(inputs), std::move(attributes), std::move(dims))[0];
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
