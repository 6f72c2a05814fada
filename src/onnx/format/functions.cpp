#include "onnx/format/functions.hpp"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "base/error.hpp"
#include "onnx/format/fields.hpp"

namespace regrad::onnx {
namespace {

/// Functions that each call the next twice expand exponentially.
constexpr int64_t kMostInlinedNodes = 1'000'000;

/// Turns the nodes of a function's body into nodes of the caller's graph.
class Instance {
 public:
  Instance(const FunctionProto& function, const NodeProto& call, std::string prefix)
      : function_(function), call_(call), prefix_(std::move(prefix)) {
    if (call.inputs.size() > function.inputs.size() ||
        call.outputs.size() > function.outputs.size()) {
      fail("{} has {} inputs and {} outputs, but its function has {} and {}", call.describe(),
           call.inputs.size(), call.outputs.size(), function.inputs.size(),
           function.outputs.size());
    }
    actual_[""] = "";
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      actual_.emplace(function.inputs[i], i < call.inputs.size() ? call.inputs[i] : "");
    }
  }

  std::vector<NodeProto> body() {
    std::vector<NodeProto> copies;
    for (size_t i = 0; i < call_.outputs.size(); ++i) {
      const std::string& result = call_.outputs[i];
      if (result.empty()) continue;
      // A tensor that is an input, or an earlier output, has its name already.
      const auto [bound, isNew] = actual_.emplace(function_.outputs[i], result);
      if (isNew) continue;
      copies.push_back(
          {.op = "Identity", .opset = 1, .inputs = {bound->second}, .outputs = {result}});
    }
    for (NodeProto node : function_.nodes) {
      adapt(node);
      copies.push_back(std::move(node));
    }
    return copies;
  }

 private:
  void rename(std::string& name) const {
    const auto found = actual_.find(name);
    name = found != actual_.end() ? found->second : prefix_ + name;
  }

  const AttributeProto* argument(const std::string& name) const {
    if (const AttributeProto* given = call_.attribute(name)) return given;
    for (const AttributeProto& fallback : function_.defaults) {
      if (fallback.name == name) return &fallback;
    }
    return nullptr;
  }

  void adapt(NodeProto& node) const {
    if (!node.name.empty()) node.name = prefix_ + node.name;
    for (std::string& name : node.inputs) rename(name);
    for (std::string& name : node.outputs) rename(name);
    std::vector<AttributeProto> attributes;
    for (AttributeProto& attribute : node.attributes) {
      if (attribute.reference.empty()) {
        for (GraphProto& subgraph : attribute.graphs) adapt(subgraph);
        attributes.push_back(std::move(attribute));
      } else if (const AttributeProto* value = argument(attribute.reference)) {
        require(value->graphs.empty(), "the function '{}' takes a graph, which is not supported",
                function_.name);
        attributes.push_back(*value);
        attributes.back().name = attribute.name;
      }
    }
    node.attributes = std::move(attributes);
  }

  void adapt(GraphProto& graph) const {
    for (ValueInfo& input : graph.inputs) rename(input.name);
    for (ValueInfo& output : graph.outputs) rename(output.name);
    for (std::string& name : graph.sparseInitializers) rename(name);
    for (TensorProto& initializer : graph.initializers) rename(initializer.name());
    for (NodeProto& node : graph.nodes) adapt(node);
  }

  const FunctionProto& function_;
  const NodeProto& call_;
  std::string prefix_;
  std::unordered_map<std::string, std::string> actual_;
};

class Inliner {
 public:
  Inliner(const GraphProto& graph, const std::vector<FunctionProto>& functions) {
    collectNames(graph, taken_);
    for (const FunctionProto& function : functions) {
      const Key key{function.domain, function.name, function.overload};
      require(functions_.emplace(key, &function).second, "the function '{}' is defined twice",
              function.name);
    }
  }

  void expand(GraphProto& graph, int depth) {
    std::vector<NodeProto> flat;
    expand(std::move(graph.nodes), flat, depth);
    graph.nodes = std::move(flat);
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  void expand(std::vector<NodeProto> nodes, std::vector<NodeProto>& flat, int depth) {
    require(depth <= kMostNesting, "its functions and subgraphs nest more than {} deep",
            kMostNesting);
    for (NodeProto& node : nodes) {
      require(active_.empty() || ++inlined_ <= kMostInlinedNodes,
              "its functions expand to more than {} nodes", kMostInlinedNodes);
      const auto found = functions_.find({node.domain, node.op, node.overload});
      if (found != functions_.end()) {
        expandCall(*found->second, node, flat, depth);
        continue;
      }
      for (AttributeProto& attribute : node.attributes) {
        for (GraphProto& subgraph : attribute.graphs) expand(subgraph, depth + 1);
      }
      flat.push_back(std::move(node));
    }
  }

  void expandCall(const FunctionProto& function, const NodeProto& call,
                  std::vector<NodeProto>& flat, int depth) {
    require(std::find(active_.begin(), active_.end(), &function) == active_.end(),
            "the function '{}' calls itself", function.name);
    // Nothing makes the names of nodes unique.
    const std::string label = call.label();
    std::set<std::string> own;
    collectNames(function.nodes, own);
    std::string prefix;
    do {
      const int earlier = calls_[label]++;
      prefix = earlier == 0 ? label + "/" : fmt::format("{}#{}/", label, earlier);
    } while (
        std::ranges::any_of(own, [&](const auto& name) { return taken_.contains(prefix + name); }));
    for (const std::string& name : own) taken_.insert(prefix + name);
    active_.push_back(&function);
    expand(Instance(function, call, prefix).body(), flat, depth + 1);
    active_.pop_back();
  }

  std::map<Key, const FunctionProto*> functions_;
  std::vector<const FunctionProto*> active_;
  std::unordered_map<std::string, int> calls_;
  std::set<std::string> taken_;
  int64_t inlined_ = 0;
};

}  // namespace

void inlineFunctions(GraphProto& graph, const std::vector<FunctionProto>& functions) {
  if (!functions.empty()) Inliner(graph, functions).expand(graph, 0);
}

}  // namespace regrad::onnx
