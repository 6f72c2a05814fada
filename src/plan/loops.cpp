#include "plan/loops.hpp"

#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "plan/uses.hpp"
#include "plan/views.hpp"

namespace regrad::plan {
namespace {

bool isWalked(const Node& scan, size_t input) {
  const ops::ScanOperands& parameters = ops::bodyOf(scan).parameters;
  return input >= parameters.state.size() &&
         input < parameters.state.size() + parameters.walked.size();
}

bool reversesTrips(const Node& node) {
  if (!node.is(ops::kSlice) || node.shape().empty()) return false;
  Ints steps(node.shape().size(), 1);
  steps[0] = -1;
  return node.ints("steps") == steps && node.shape() == node.input(0).shape();
}

/// Adds the loops that walk `stack`, and tells whether nothing else reads it.
bool isOnlyWalked(Value stack, const Uses& uses, std::vector<const Node*>& walkers) {
  return !uses.isKept(stack) && std::ranges::all_of(uses.usersOf(stack), [&](const Node* user) {
    if (reversesTrips(*user)) return isOnlyWalked(user->output(), uses, walkers);
    if (!user->is(ops::kScan)) return false;
    walkers.push_back(user);
    return std::ranges::count(ops::operandsOf(*user).walked, stack) ==
           std::ranges::count(user->inputs(), stack);
  });
}

/// Where the pieces begin, and the last one ends. From either end they have the same lengths.
Ints boundsOfPieces(int64_t trips) {
  const int64_t count = static_cast<int64_t>(std::sqrt(static_cast<double>(trips))) | 1;
  Ints bounds(count + 1);
  for (int64_t k = 0; k <= count / 2; ++k) {
    bounds[k] = k * trips / count;
    bounds[count - k] = trips - bounds[k];
  }
  return bounds;
}

class LoopCutter {
 public:
  explicit LoopCutter(Graph& graph) : rewriter(graph) {}

  void cut(const Node& node) {
    const Ints bounds = boundsOfPieces(ops::tripsOf(node).get());
    const size_t states = ops::bodyOf(node).parameters.state.size();
    Values inputs = rewriter(node.inputs());
    const Values whole = inputs;
    for (size_t k = 0; k + 1 < bounds.size(); ++k) {
      for (size_t i = states; isWalked(node, i); ++i) {
        inputs[i] = pieceOf(node.input(i), k);
        if (!inputs[i])
          inputs[i] = ops::sliceAxis(whole[i], 0, bounds[k], bounds[k + 1] - bounds[k]);
      }
      const Values outputs = node.graph().addLike(node, inputs, {bounds[k + 1] - bounds[k]});
      std::copy_n(outputs.begin(), states, inputs.begin());
      for (size_t i = states; i < outputs.size(); ++i)
        pieces_[node.output(i)].push_back(outputs[i]);
    }
    for (size_t i = 0; i < node.types().size(); ++i) {
      const Value y = node.output(i);
      rewriter.substitute(y, i < states ? inputs[i] : ops::concat(pieces_.at(y), 0));
    }
  }

  Rewriter rewriter;

 private:
  /// Absent unless a loop has collected it in pieces.
  Value pieceOf(Value stack, size_t k) const {
    bool isReversed = false;
    for (; reversesTrips(stack.node()); stack = stack.operand(0)) isReversed = !isReversed;
    const auto found = pieces_.find(stack);
    if (found == pieces_.end()) return {};
    const Values& pieces = found->second;
    return isReversed ? ops::reverse(pieces[pieces.size() - 1 - k], 0) : pieces[k];
  }

  std::unordered_map<Value, Values> pieces_;
};

}  // namespace

bool isWalkedInPlace(const Node& scan, size_t input, const ops::Layout& layout) {
  const Ints& sizes = scan.input(input).sizes();
  return isWalked(scan, input) &&
         isDense({sizes.begin() + 1, sizes.end()}, std::span(layout.strides).subspan(1));
}

Computation withLoopsInPieces(const Computation& computation) {
  const Uses uses(computation);
  std::unordered_set<const Node*> chosen;
  for (const Node* node : uses.nodes()) {
    if (!node->is(ops::kScan) || ops::tripsOf(*node).get() <= ops::kFewTrips) continue;
    for (size_t i = ops::bodyOf(*node).parameters.state.size(); i < node->types().size(); ++i) {
      std::vector<const Node*> walkers = {node};
      if (isOnlyWalked(node->output(i), uses, walkers) && walkers.size() > 1)
        chosen.insert(walkers.begin(), walkers.end());
    }
  }
  if (chosen.empty()) return computation;
  Graph& graph = uses.nodes()[0]->graph();
  LoopCutter cutter(graph);
  for (const Node* node : uses.nodes()) {
    if (chosen.contains(node)) graph.within(*node, [&] { cutter.cut(*node); });
  }
  Computation pieces = computation.with(cutter.rewriter(computation.values()));
  pieces.budget = computation.budget;
  return pieces;
}

}  // namespace regrad::plan
