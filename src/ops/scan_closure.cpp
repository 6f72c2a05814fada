#include "ops/scan_closure.hpp"

#include <set>
#include <unordered_set>

#include "ops/control.hpp"
#include "ops/derivatives.hpp"

namespace regrad::ops {
namespace {

struct Older {
  bool operator()(Value a, Value b) const { return a.number() < b.number(); }
};

/// Finds what a trip takes from around it. Constants stay in the body, where patterns and packing
/// see them, unless a derivative may be asked for them.
class Surroundings {
 public:
  explicit Surroundings(const OpenLoop& loop) {
    for (const Value x : loop.parameters.all()) inner_.insert(&x.node());
    Values roots = ScanOperands{loop.parameters.state, loop.parameters.walked, loop.results}.all();
    const auto isOld = [&](const Node& node) { return node.id() < loop.start && isData(node); };
    for (const Node* node : nodesBehind(roots, isOld)) classify(*node);

    const std::vector<const Node*> nodes = search(roots);
    for (size_t i = 0; i < loop.parameters.captured.size(); ++i) {
      if (std::ranges::count(nodes, &loop.parameters.captured[i].node()) > 0)
        captured[loop.operands.captured[i]].push_back(loop.parameters.captured[i]);
    }
    roots.clear();
    for (const Value x : read_) noteSizes(x.shape(), roots);
    search(roots);
    for (const Value x : read_) {
      if (!sizes.contains(x)) captured[x].push_back(x);
    }
  }

  std::set<Value, Older> sizes;
  std::map<Value, Values, Older> captured;  ///< each operand, and what stands for it in the trip

 private:
  static bool isData(const Node& node) { return node.source() == Node::Source::data; }

  bool isOutside(const Node& node) const {
    return !inner_.contains(&node) && (isData(node) || node.is(kSymbol) || tagged_.contains(&node));
  }

  void classify(const Node& node) {
    if (node.is(kTag) || node.is(kCustomGradient)) tagged_.insert(&node);
    for (const Value input : node.inputs()) {
      if (inner_.contains(&input.node())) inner_.insert(&node);
      if (tagged_.contains(&input.node())) tagged_.insert(&node);
    }
    for (const Dim dim : node.dims()) {
      if (!dim.isStatic() && inner_.contains(&dim.value().node())) inner_.insert(&node);
    }
  }

  /// Adds those that the body computes to `computed`.
  void noteSizes(const Shape& dims, Values& computed) {
    for (const Dim dim : dims) {
      if (dim.isStatic()) continue;
      isOutside(dim.value().node()) ? void(sizes.insert(dim.value()))
                                    : computed.push_back(dim.value());
    }
  }

  std::vector<const Node*> search(const Values& roots) {
    const auto note = [&](Value x) {
      if (isOutside(x.node())) (x.is(kSymbol) ? sizes : read_).insert(x);
    };
    std::ranges::for_each(roots, note);
    std::vector<const Node*> nodes =
        nodesBehind(roots, [&](const Node& n) { return isOutside(n); });
    Values reached;
    for (const Node* node : nodes) {
      std::ranges::for_each(node->inputs(), note);
      noteSizes(node->dims(), reached);
    }
    return nodes;
  }

  std::unordered_set<const Node*> inner_;  ///< what follows from the parameters
  std::unordered_set<const Node*> tagged_;
  std::set<Value, Older> read_;
};

}  // namespace

// All bodies number their parameters and sizes alike, so that equal ones have the same nodes.
const Node& addClosed(Graph& graph, Dim trips, const OpenLoop& loop) {
  const Surroundings around(loop);
  const auto body = std::make_shared<ScanBody>();
  body->options = loop.options;
  Rewriter closer(graph);
  Shape dims = {trips};
  for (const Value size : around.sizes) {
    body->sizes.push_back(graph.symbol(fmt::format("size {}", dims.size())).value());
    closer.substitute(size, body->sizes.back());
    dims.emplace_back(size);
  }
  Values inputs;
  const auto add = [&](Values& parameters, Value operand, const Values& standIns) {
    Type type = standIns[0].type();
    for (Dim& dim : type.shape) {
      if (!dim.isStatic()) dim = Dim(closer(dim.value()));
    }
    parameters.push_back(
        graph.input({InputKey::Kind::parameter, "body", {std::ssize(inputs)}}, type));
    for (const Value x : standIns) closer.substitute(x, parameters.back());
    inputs.push_back(operand);
  };
  for (size_t i = 0; i < loop.operands.state.size(); ++i)
    add(body->parameters.state, loop.operands.state[i], {loop.parameters.state[i]});
  for (size_t i = 0; i < loop.operands.walked.size(); ++i)
    add(body->parameters.walked, loop.operands.walked[i], {loop.parameters.walked[i]});
  for (const auto& [operand, standIns] : around.captured)
    add(body->parameters.captured, operand, standIns);
  body->results = closer(loop.results);
  return graph.add(kScan, inputs, {{"body", body}}, dims)[0].node();
}

}  // namespace regrad::ops
