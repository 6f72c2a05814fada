#include <unordered_set>

#include "autodiff/loops.hpp"
#include "ops/ops.hpp"
#include "ops/scan.hpp"

namespace regrad::autodiff {
namespace {

/// The nodes of a body that differ between the members of a batch.
std::unordered_set<const Node*> differingIn(const ops::ScanBody& body, const Batch& batch,
                                            Draws draws) {
  std::unordered_set<const Node*> differing;
  const auto differs = [&](Value x) { return differing.contains(&x.node()); };
  const auto isDraw = [](const Node& node) { return node.is(ops::kRandom); };
  const Values parameters = body.parameters.all();
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (batch.members[i]) differing.insert(&parameters[i].node());
  }
  const std::vector<const Node*> nodes = nodesBehind(body.results);
  for (size_t before = SIZE_MAX; std::exchange(before, differing.size()) != differing.size();) {
    for (const Node* node : nodes) {
      if (std::ranges::any_of(node->inputs(), differs) ||
          (draws == Draws::separate && involves(*node, isDraw))) {
        differing.insert(node);
      }
    }
    for (size_t i = 0; i < body.parameters.state.size(); ++i) {
      if (differs(body.results[i])) differing.insert(&parameters[i].node());
    }
  }
  return differing;
}

}  // namespace

// One loop serves all members. Its state holds each one's, and the members of what it walks and
// collects come after the trips.
Values batchScan(const Node& node, const Batch& batch, Draws draws) {
  using namespace ops;
  const ScanBody& body = bodyOf(node);
  const std::unordered_set<const Node*> differing = differingIn(body, batch, draws);
  const Values parameters = body.parameters.all();
  const size_t states = body.parameters.state.size();
  const auto takesMembers = [&](size_t i) { return differing.contains(&parameters[i].node()); };
  const auto givesMembers = [&](size_t i) {
    return i < states ? takesMembers(i) : differing.contains(&body.results[i].node());
  };
  require(!body.options.stops || !takesMembers(0),
          "its number of trips depends on the data of one sample, so it cannot be given a batch");

  const Lifted lifted(node, batch, false);
  Values inputs = node.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool isWalked = i >= states && i < states + body.parameters.walked.size();
    if (takesMembers(i)) inputs[i] = isWalked ? moveAxis(lifted.whole(i), 0, 1) : lifted.whole(i);
  }
  const auto trip = [&](const ScanOperands& own) {
    Values arguments = own.all();
    const Values single = tripStandIns(operandsOf(node)).all();
    std::vector<std::pair<Value, Value>> batched;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (takesMembers(i)) batched.emplace_back(single[i], std::exchange(arguments[i], single[i]));
    }
    Values results = tripOf(node, body.split(arguments));
    const Values stacks = vmap(results, batched, batch.size, draws);
    for (size_t i = 0; i < results.size(); ++i) {
      if (givesMembers(i)) results[i] = stacks[i];
    }
    return results;
  };
  Values results = scan(node.graph(), tripsOf(node), body.split(inputs), trip, body.options);
  for (size_t i = 0; i < results.size(); ++i) {
    if (givesMembers(i)) {
      if (i >= states) results[i] = moveAxis(results[i], 1, 0);
    } else if (isFloat(results[i].dtype())) {
      results[i] = broadcast(results[i], joined({batch.size}, results[i].shape()));
    } else {
      results[i] = {};  // it may be a size
    }
  }
  return results;
}

}  // namespace regrad::autodiff
