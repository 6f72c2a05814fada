#include "autodiff/loops.hpp"

#include <utility>

#include "autodiff/loop_history.hpp"
#include "autodiff/reverse.hpp"
#include "ops/ops.hpp"
#include "ops/scan.hpp"

namespace regrad::autodiff {
namespace {

using namespace ops;

/// For each input of a loop, whether any gradient reaches it from the results that have one.
std::vector<bool> inputsReached(const ScanBody& body, const Values& g) {
  const Values parameters = body.parameters.all();
  const size_t states = body.parameters.state.size();
  std::vector<bool> reached(parameters.size());
  Values waiting;
  for (size_t i = 0; i < g.size(); ++i) {
    if (g[i]) waiting.push_back(body.results[i]);
    if (g[i] && i < states) reached[i] = true;
  }
  while (!waiting.empty()) {
    const std::vector<bool> own = influences(waiting.back(), parameters);
    waiting.pop_back();
    for (size_t i = 0; i < own.size(); ++i) {
      if (!own[i] || reached[i] || !isFloat(parameters[i].dtype())) continue;
      reached[i] = true;
      if (i < states) waiting.push_back(body.results[i]);
    }
  }
  return reached;
}

bool addsToFewRows(Value term) {
  if (!term.is(kScatter) || combineOf(term.node()) != Combine::add ||
      uniformValue(term.operand(0)) != 0.0) {
    return false;
  }
  const int64_t axis = term.node().integer("axis");
  const Dim picked = term.operand(2).dim(axis), all = term.dim(axis);
  return picked.isStatic() && (!all.isStatic() || 4 * picked.get() <= all.get());
}

/// The way back is a second loop, from the last trip to the first. It sweeps back through each
/// trip, and repeats what the first loop has not kept of it. Its own state is the gradient of the
/// first one's, and the running totals for what that captured; it collects the gradients of what
/// was walked.
class WayBack {
 public:
  WayBack(const Node& node, const Values& g, const std::vector<bool>& wanted, RuleCounts& counts)
      : node_(node), body_(bodyOf(node)), g_(g), counts_(counts) {
    const std::vector<bool> reached = inputsReached(body_, g);
    const Values starts = collectedToo(node, body_.parameters.state);
    operands_.captured = operandsOf(node).captured;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      const Value x = node.input(i);
      if (i < perTrip_) operands_.walked.push_back(reverse(i < states_ ? starts[i] : x, 0));
      if (!reached[i] || (i >= states_ && !wanted[i])) continue;
      const bool isWalked = i >= states_ && i < perTrip_;
      (isWalked ? collected_ : carried_).push_back(i);
      if (!isWalked) operands_.state.push_back(i < states_ && g[i] ? g[i] : zerosLike(x));
    }
    for (size_t i = states_; i < g.size(); ++i) {
      if (g[i]) operands_.walked.push_back(reverse(g[i], 0));
    }
  }

  Values gradients() {
    Values gradients(node_.inputs().size());
    if (carried_.empty() && collected_.empty()) return gradients;
    const Values results = loopBack();
    auto next = results.begin();
    for (const int64_t i : carried_) gradients[i] = *next++;
    for (const int64_t i : collected_) gradients[i] = reverse(*next++, 0);
    for (const auto& [i, axis] : deferred_) {
      const Value indices = joinedRows(*next++, axis), rows = joinedRows(*next++, axis);
      gradients[i] = scatter(gradients[i], indices, rows, axis, Combine::add);
    }
    return gradients;
  }

 private:
  Values argumentsIn(const ScanOperands& own) const {
    return ScanOperands{{own.walked.begin(), own.walked.begin() + perTrip_}, own.captured}.all();
  }

  /// The trip is built first, since it decides what the first loop must keep.
  Values loopBack() {
    ScanOperands own = tripStandIns(operands_);
    const Values results = tripBack(own);
    const History history = historyFor(node_, body_.split(argumentsIn(own)), results);
    Values kept = body_.parameters.state;
    kept.insert(kept.end(), history.ofBody.begin(), history.ofBody.end());
    for (size_t i = 0; const Value stack : collectedToo(node_, kept)) {
      const Value backwards = reverse(stack, 0);
      i < states_ ? void(operands_.walked[i++] = backwards) : operands_.walked.push_back(backwards);
    }
    own.walked.insert(own.walked.end(), history.ofTrip.begin(), history.ofTrip.end());
    return scan(
        node_.graph(), tripsOf(node_), operands_,
        [&](const ScanOperands& trip) { return substituted(results, own.all(), trip.all()); },
        body_.options);
  }

  Values tripBack(const ScanOperands& own) {
    const Values arguments = argumentsIn(own);
    const Values outputs = tripOf(node_, body_.split(arguments));
    // A total is the first term of its sum, so each product can add itself to it.
    Values of, seeds;
    for (size_t k = 0; k < carried_.size(); ++k) {
      of.push_back(std::cmp_less(carried_[k], states_) ? outputs[carried_[k]]
                                                       : arguments[carried_[k]]);
      seeds.push_back(own.state[k]);
    }
    for (size_t i = states_, next = perTrip_; i < g_.size(); ++i) {
      if (!g_[i]) continue;
      of.push_back(outputs[i]);
      seeds.push_back(own.walked[next++]);
    }
    Ints order = carried_;
    order.insert(order.end(), collected_.begin(), collected_.end());
    const Values wrt = permuted(arguments, order);
    Values results = backward(of, seeds, wrt, counts_);
    for (size_t k = 0; k < order.size(); ++k) {
      if (!results[k]) results[k] = zerosLike(wrt[k]);
      if (std::cmp_less(order[k], perTrip_)) continue;
      const Value total = withoutLookups(results[k], own.state[k], order[k], results);
      results[k] = total;
    }
    return results;
  }

  /// A trip that reads a few rows of a tensor must not cost as much as all of it. Those terms of
  /// `sum` are collected instead, and added up after the loop.
  Value withoutLookups(Value sum, Value total, int64_t input, Values& collected) {
    Values terms;
    for (Value at = sum; at != total; at = at.operand(0)) {
      if (!isScalar(at, Scalar::add)) return sum;
      terms.push_back(at.operand(1));
    }
    for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
      if (!addsToFewRows(*term)) {
        total = total + *term;
        continue;
      }
      deferred_.emplace_back(input, term->node().integer("axis"));
      collected.push_back(term->operand(1));
      collected.push_back(term->operand(2));
    }
    return total;
  }

  const Node& node_;
  const ScanBody& body_;
  const Values& g_;
  RuleCounts& counts_;
  const size_t states_ = body_.parameters.state.size();
  const size_t perTrip_ = states_ + body_.parameters.walked.size();
  ScanOperands operands_;
  Ints carried_;                                       ///< the inputs whose gradients are the state
  Ints collected_;                                     ///< and those whose gradients are collected
  std::vector<std::pair<int64_t, int64_t>> deferred_;  ///< an input, and the axis of its rows
};

}  // namespace

Values scanGradient(const Node& node, const Values& g, const std::vector<bool>& wanted,
                    RuleCounts& counts) {
  return WayBack(node, g, wanted, counts).gradients();
}

}  // namespace regrad::autodiff
