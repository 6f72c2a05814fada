#include "onnx/format/order.hpp"

#include <set>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"

namespace regrad::onnx {
namespace {

/// The index of the node that makes each name of a graph, or kGiven.
using Definitions = std::unordered_map<std::string_view, int64_t>;
constexpr int64_t kGiven = -1;

Definitions definitionsOf(const GraphProto& graph) {
  Definitions definitions;
  for (const ValueInfo& input : graph.inputs) {
    require(!input.name.empty(), "an input has no name");
    require(definitions.emplace(input.name, kGiven).second, "two inputs are named '{}'",
            input.name);
  }
  // An input may have an initializer, as its default, and an initializer may replace another.
  const auto initialize = [&](const std::string& name) {
    require(!name.empty(), "an initializer has no name");
    definitions.emplace(name, kGiven);
  };
  for (const TensorProto& tensor : graph.initializers) initialize(tensor.name());
  for (const std::string& name : graph.sparseInitializers) initialize(name);

  for (int64_t i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& output : graph.nodes[i].outputs) {
      if (output.empty() || definitions.emplace(output, i).second) continue;
      const int64_t first = definitions.at(output);
      const auto isOutput = [&](const TensorProto& tensor) { return tensor.name() == output; };
      // See irregular.hpp.
      if (graph.nodes[i].is("Constant") &&
          (first == kGiven ? std::ranges::any_of(graph.initializers, isOutput)
                           : graph.nodes[first].is("Constant")))
        continue;
      fail("{} makes '{}', which is already defined", graph.nodes[i].describe(), output);
    }
  }
  return definitions;
}

const std::string& operand(const NodeProto& node, size_t i) {
  return i < node.inputs.size() ? node.inputs[i] : node.captures[i - node.inputs.size()];
}

size_t operandCount(const NodeProto& node) { return node.inputs.size() + node.captures.size(); }

/// Depth first, on a stack of its own, since a chain of nodes may be of any length.
Ints dependencyOrder(const std::vector<NodeProto>& nodes, const Definitions& definitions) {
  enum class State { unseen, open, placed };
  std::vector<State> states(nodes.size(), State::unseen);
  std::vector<std::pair<int64_t, size_t>> stack;
  Ints order;
  const auto enter = [&](int64_t i) {
    if (states[i] == State::open) fail("{} depends on its own result", nodes[i].describe());
    if (states[i] == State::placed) return;
    states[i] = State::open;
    stack.emplace_back(i, 0);
  };
  for (int64_t root = 0; root < std::ssize(nodes); ++root) {
    for (enter(root); !stack.empty();) {
      auto& [i, next] = stack.back();
      if (next == operandCount(nodes[i])) {
        states[i] = State::placed;
        order.push_back(i);
        stack.pop_back();
        continue;
      }
      const auto found = definitions.find(operand(nodes[i], next++));
      if (found != definitions.end() && found->second != kGiven) enter(found->second);
    }
  }
  return order;
}

std::set<std::string> orderScope(GraphProto& graph, bool isOutermost);

void findCaptures(NodeProto& node) {
  std::set<std::string> captures;
  for (AttributeProto& attribute : node.attributes) {
    for (GraphProto& subgraph : attribute.graphs) captures.merge(orderScope(subgraph, false));
    if (node.isGradient()) captures.insert(attribute.strings.begin(), attribute.strings.end());
  }
  node.captures.assign(captures.begin(), captures.end());
}

/// Returns the names that the graph takes from those around it.
std::set<std::string> orderScope(GraphProto& graph, bool isOutermost) {
  for (NodeProto& node : graph.nodes) findCaptures(node);
  const Definitions definitions = definitionsOf(graph);
  std::set<std::string> free;
  for (const NodeProto& node : graph.nodes) {
    for (size_t i = 0; i < operandCount(node); ++i) {
      const std::string& name = operand(node, i);
      if (name.empty() || definitions.contains(name)) continue;
      if (isOutermost) fail("{} reads '{}', which nothing defines", node.describe(), name);
      free.insert(name);
    }
  }
  for (const ValueInfo& output : graph.outputs) {
    if (definitions.contains(output.name)) continue;
    require(!isOutermost && !output.name.empty(), "nothing defines the output '{}'", output.name);
    free.insert(output.name);
  }

  std::vector<NodeProto> ordered;
  ordered.reserve(graph.nodes.size());
  for (const int64_t i : dependencyOrder(graph.nodes, definitions)) {
    ordered.push_back(std::move(graph.nodes[i]));
  }
  graph.nodes = std::move(ordered);
  return free;
}

}  // namespace

void orderNodes(GraphProto& graph) { orderScope(graph, true); }

}  // namespace regrad::onnx
