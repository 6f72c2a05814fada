#include "plan/remake.hpp"

#include <deque>

#include "base/forced_paths.hpp"
#include "ops/matmul.hpp"
#include "ops/norms.hpp"
#include "plan/slab_costs.hpp"
#include "plan/views.hpp"

namespace regrad::plan {
namespace {

/// Together, these many bytes of results put what came before them out of any cache.
constexpr size_t kForgettingBytes = size_t{16} << 20;

bool isActivation(const Group& group, const Uses& uses) {
  if (group.cut || group.outputs.size() != 1 || uses.isKept(group.outputs[0])) return false;
  const Value y = group.outputs[0];
  if (!group.fused) return y.is(ops::kNormalize) && isLarge(y);
  // Where its gain is frozen, nothing else reads a norm's rows, and both are made again.
  const auto isOnlyForIt = [&](Value x) {
    return x.is(ops::kNormalize) && uses.usersOf(x).size() == 1 && isLarge(x);
  };
  return y.node().op().scalar &&
         (outgrowsCache(y) || std::ranges::any_of(group.inputs, isOnlyForIt));
}

Group normAlone(Value y) {
  return {.nodes = {&y.node()}, .inputs = y.node().inputs(), .outputs = {y}};
}

/// The few element-wise ops with which slabs make `y` from tensors that are in memory, as they make
/// a norm's result from the normalised rows. Those can be made again in their turn.
std::optional<Group> endOfSlabs(const Group& slabs, Value y, const Backend& backend) {
  const auto isStored = [&](Value x) {
    return (x.is(ops::kNormalize) && x.type() == y.type()) ||
           std::ranges::count(slabs.outputs, baseOf(x)) > 0 ||
           std::ranges::count(slabs.nodes, &baseOf(x).node()) == 0;
  };
  Group group{.fused = true, .outputs = {y}};
  for (const Node* node :
       nodesBehind({y}, [&](const Node& n) { return &n != &y.node() && isStored(n.output(0)); })) {
    if (!node->op().scalar || !backend.fuses(*node) || node->types() != y.node().types())
      return std::nullopt;
    group.nodes.push_back(node);
    for (const Value x : node->inputs()) {
      if (isStored(x) && !isLiteral(x) && std::ranges::count(group.inputs, x) == 0)
        group.inputs.push_back(x);
    }
  }
  return isCheap(group.nodes) ? std::optional(group) : std::nullopt;
}

}  // namespace

std::vector<Group> withActivationsRemade(std::vector<Group> groups, const Uses& uses,
                                         const Backend& backend) {
  if (std::ranges::none_of(groups, [&](const Group& g) { return g.cut || isActivation(g, uses); }))
    return groups;
  ValueMap<size_t> lastReader;
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const Value input : groups[i].inputs) lastReader[baseOf(input)] = i;
  }
  ValueMap<const Group*> makers;
  std::deque<Group> ends;
  ValueMap<size_t> lastTouch;  // as the bytes that were written until then
  size_t written = 0;
  std::vector<Group> order;
  for (size_t i = 0; i < groups.size(); ++i) {
    const Group& group = groups[i];
    const auto isHeld = [&](Value x) { return lastReader.of(baseOf(x)) >= i || !isLarge(x); };
    const auto isAtHand = [&](Value x) {
      return isHeld(x) || (x.is(ops::kNormalize) && isHeld(x.operand(0)));
    };
    const bool multiplies = !group.cut && !group.updating && group.nodes[0]->is(ops::kMatmul);
    for (const Value input : group.inputs) {
      const Group* maker = makers.of(baseOf(input));
      const size_t before = std::exchange(lastTouch[baseOf(input)], written);
      if (multiplies && maker != nullptr && std::ranges::all_of(maker->inputs, isAtHand) &&
          (written - before >= kForgettingBytes || takenByForce(Path::remaking))) {
        for (const Value x : maker->inputs) {
          if (!isHeld(x)) order.push_back(normAlone(x));
        }
        order.push_back(*maker);
      }
    }
    for (const Value output : group.outputs) lastTouch[output] = written += bytesOf(output);
    if (isActivation(group, uses)) makers[group.outputs[0]] = &group;
    for (const Value y : group.outputs) {
      if (!group.cut || !isLarge(y) || uses.isKept(y)) continue;
      if (y.is(ops::kNormalize)) makers[y] = &ends.emplace_back(normAlone(y));
      if (!y.node().op().scalar) continue;
      if (std::optional<Group> end = endOfSlabs(group, y, backend))
        makers[y] = &ends.emplace_back(std::move(*end));
    }
    order.push_back(group);
  }
  return order;
}

}  // namespace regrad::plan
