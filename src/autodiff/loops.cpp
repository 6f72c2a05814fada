#include "autodiff/loops.hpp"

#include <utility>

#include "autodiff/reverse.hpp"
#include "ops/ops.hpp"
#include "ops/scan.hpp"

namespace regrad::autodiff {

using namespace ops;

// A second loop runs from the last trip to the first. It repeats each trip from the state that it
// began with, and sweeps back through it. Its own state is the gradient of the first one's, and the
// running totals for what that captured; it collects the gradients of what was walked.
Values scanGradient(const Node& node, const Values& g, const std::vector<bool>& wanted,
                    RuleCounts& counts) {
  const ScanBody& body = bodyOf(node);
  const ScanOperands forward = body.split(node.inputs());
  const size_t states = forward.state.size();
  const size_t perTrip = states + forward.walked.size();
  const size_t histories = body.results.size();

  ScanOperands back{.captured = forward.captured};
  Ints carried;    // the inputs whose gradients are the state
  Ints collected;  // and those whose gradients are collected
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const Value x = node.input(i);
    if (i < perTrip) {
      back.walked.push_back(reverse(i < states ? node.outputs()[histories + i] : x, 0));
    }
    if (i < states ? !isFloat(x.dtype()) : !wanted[i]) continue;
    const bool isWalked = i >= states && i < perTrip;
    (isWalked ? collected : carried).push_back(i);
    if (!isWalked) back.state.push_back(i < states && g[i] ? g[i] : zerosLike(x));
  }
  for (size_t i = states; i < g.size(); ++i) {
    if (g[i]) back.walked.push_back(reverse(g[i], 0));
  }
  Ints order = carried;
  order.insert(order.end(), collected.begin(), collected.end());

  const Values results = scan(node.graph(), node.dims()[0], back, [&](const ScanOperands& trip) {
    Values arguments(trip.walked.begin(), trip.walked.begin() + perTrip);
    arguments.insert(arguments.end(), trip.captured.begin(), trip.captured.end());
    Values outputs = body(body.split(arguments));
    outputs.insert(outputs.end(), arguments.begin(), arguments.begin() + states);
    Values seeds(outputs.size());
    Values totals(order.size());
    for (size_t k = 0; k < carried.size(); ++k) {
      (std::cmp_less(carried[k], states) ? seeds[carried[k]] : totals[k]) = trip.state[k];
    }
    for (size_t i = states, next = perTrip; i < g.size(); ++i) {
      if (g[i]) seeds[i] = trip.walked[next++];
    }
    const Values wrt = permuted(arguments, order);
    const Values gradients = backward(outputs, seeds, wrt, counts);
    for (size_t k = 0; k < order.size(); ++k) {
      if (gradients[k]) totals[k] = totals[k] ? totals[k] + gradients[k] : gradients[k];
      if (!totals[k]) totals[k] = zerosLike(wrt[k]);
    }
    return totals;
  });

  Values gradients(node.inputs().size());
  for (size_t k = 0; k < order.size(); ++k) {
    gradients[order[k]] = k < carried.size() ? results[k] : reverse(results[k], 0);
  }
  return gradients;
}

}  // namespace regrad::autodiff
