#include "ops/scan_pruning.hpp"

#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "ops/scan.hpp"

namespace regrad::ops {
namespace {

using ValueSet = std::unordered_set<Value>;

using Loops = std::vector<const Node*>;

bool takeTheSameTrips(const Node& a, const Node& b) {
  const ScanBody &one = bodyOf(a), &other = bodyOf(b);
  return a.inputs() == b.inputs() && a.dims() == b.dims() && one.options == other.options &&
         one.parameters == other.parameters && one.sizes == other.sizes &&
         std::equal(one.results.begin(), one.results.begin() + std::ssize(one.parameters.state),
                    other.results.begin());
}

/// Under the oldest of each kind, all that take the same trips.
std::unordered_map<const Node*, Loops> loopsAmong(const std::vector<const Node*>& nodes) {
  std::unordered_map<const Node*, Loops> kinds;
  std::unordered_map<Value, Loops> byLastInput;
  for (const Node* node : nodes) {
    if (!node->is(kScan)) continue;
    Loops& known = byLastInput[node->inputs().empty() ? Value() : node->inputs().back()];
    const auto like =
        std::ranges::find_if(known, [&](const Node* old) { return takeTheSameTrips(*old, *node); });
    kinds[like != known.end() ? *like : known.emplace_back(node)].push_back(node);
  }
  return kinds;
}

/// What is needed of some loops, as the parts of one node.
struct Remainder {
  const Node* node;
  std::shared_ptr<ScanBody> body = std::make_shared<ScanBody>();
  Values inputs{};
  Shape dims{};
  std::vector<Values> outputs{};  ///< for each result, those of the loops that it replaces
};

Remainder remainderOf(const Loops& loops, const ValueSet& live) {
  const Node& node = *loops[0];
  ScanBody whole = bodyOf(node);
  const Values parameters = whole.parameters.all();
  const size_t states = whole.parameters.state.size();
  std::vector<Values> wanted(whole.results.size());
  for (const Node* loop : loops) {
    for (size_t i = 0; i < loop->types().size(); ++i) {
      if (!live.contains(loop->output(i))) continue;
      const size_t place = i < states ? i : whole.collect(bodyOf(*loop).results[i]);
      wanted.resize(whole.results.size());
      wanted[place].push_back(loop->output(i));
    }
  }
  Remainder rest{&node};
  ScanBody& body = *rest.body;
  body.options = whole.options;

  // A state that a needed result reads is needed too.
  ValueSet read;
  if (whole.options.stops) read.insert(parameters[0]);
  for (bool grows = true; grows;) {
    Values results, roots;
    rest.outputs.clear();
    for (size_t i = 0; i < whole.results.size(); ++i) {
      if (wanted[i].empty() && (i >= states || !read.contains(parameters[i]))) continue;
      rest.outputs.push_back(wanted[i]);
      results.push_back(whole.results[i]);
      if (i < states) roots.push_back(parameters[i]);
    }
    body.results = withLoopsPruned(results);
    roots.insert(roots.end(), body.results.begin(), body.results.end());
    grows = false;
    for (const Node* inner : nodesBehind(roots))
      grows |= (inner->is(kInput) || inner->is(kSymbol)) && read.insert(inner->output()).second;
  }

  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!read.contains(parameters[i])) continue;
    ScanOperands& own = body.parameters;
    const bool isWalked = i < states + whole.parameters.walked.size();
    (i < states ? own.state : isWalked ? own.walked : own.captured).push_back(parameters[i]);
    rest.inputs.push_back(node.input(i));
  }
  rest.dims = {tripsOf(node)};
  for (size_t i = 0; i < whole.sizes.size(); ++i) {
    if (!read.contains(whole.sizes[i])) continue;
    body.sizes.push_back(whole.sizes[i]);
    rest.dims.push_back(node.dims()[1 + i]);
  }
  return rest;
}

}  // namespace

Values withLoopsPruned(const Values& values, const Values& given) {
  std::unordered_set<const Node*> known;
  for (const Value value : given) known.insert(&value.node());
  const auto nodes = nodesBehind(values, [&](const Node& node) { return known.contains(&node); });
  const auto kinds = loopsAmong(nodes);
  if (kinds.empty()) return values;

  ValueSet live(values.begin(), values.end());
  const auto need = [&](const Values& inputs, const Shape& dims) {
    live.insert(inputs.begin(), inputs.end());
    for (const Dim dim : dims) live.insert(dim.value());
  };
  const auto isLive = [&](const Node* node) {
    return std::ranges::any_of(node->outputs(), [&](Value y) { return live.contains(y); });
  };
  std::vector<Remainder> loops;
  for (const Node* node : nodes | std::views::reverse) {
    if (!node->is(kScan)) {
      if (isLive(node)) need(node->inputs(), node->dims());
    } else if (kinds.contains(node) && std::ranges::any_of(kinds.at(node), isLive)) {
      const Remainder& rest = loops.emplace_back(remainderOf(kinds.at(node), live));
      need(rest.inputs, rest.dims);
    }
  }

  Graph& graph = nodes[0]->graph();
  Rewriter rewriter(graph);
  keepAsTheyAre(rewriter, given);
  for (Remainder& rest : loops | std::views::reverse) {
    const Values inputs = rewriter(rest.inputs);
    for (Dim& dim : rest.dims) {
      if (!dim.isStatic()) dim = Dim(rewriter(dim.value()));
    }
    const Values outputs = graph.within(
        *rest.node, [&] { return graph.add(kScan, inputs, {{"body", rest.body}}, rest.dims); });
    for (size_t i = 0; i < outputs.size(); ++i) {
      for (const Value old : rest.outputs[i]) rewriter.substitute(old, outputs[i]);
    }
  }
  return rewriter(values);
}

}  // namespace regrad::ops
