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
  if (!group.fused || group.outputs.size() != 1) return false;
  const Value y = group.outputs[0];
  // Where its gain is frozen, nothing else reads a norm's rows, and both are made again.
  const auto isOnlyForIt = [&](Value x) {
    return x.is(ops::kNormalize) && uses.usersOf(x).size() == 1 && isLarge(x);
  };
  return y.node().op().scalar && !uses.isKept(y) &&
         (outgrowsCache(y) || std::ranges::any_of(group.inputs, isOnlyForIt));
}

/// The few element-wise ops with which slabs make `y` from tensors that are in memory, as they make
/// a norm's result from the normalised rows.
std::optional<Group> endOfSlabs(const Group& slabs, Value y, const Backend& backend) {
  const auto isStored = [&](Value x) {
    return std::ranges::count(slabs.outputs, baseOf(x)) > 0 ||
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
  ValueMap<const Group*> makers, norms;
  std::deque<Group> ends;
  ValueMap<size_t> lastTouch;  // as the bytes that were written until then
  size_t written = 0;
  std::vector<Group> order;
  for (size_t i = 0; i < groups.size(); ++i) {
    const Group& group = groups[i];
    const auto isHeld = [&](Value x) { return lastReader.of(baseOf(x)) >= i || !isLarge(x); };
    const auto isAtHand = [&](Value x) {
      return isHeld(x) || (norms.of(x) && isHeld(x.operand(0)));
    };
    const bool multiplies = !group.cut && !group.updating && group.nodes[0]->is(ops::kMatmul);
    for (const Value input : group.inputs) {
      const Group* maker = makers.of(baseOf(input));
      const size_t before = std::exchange(lastTouch[baseOf(input)], written);
      if (multiplies && maker != nullptr && std::ranges::all_of(maker->inputs, isAtHand) &&
          (written - before >= kForgettingBytes || takenByForce(Path::remaking))) {
        for (const Value x : maker->inputs) {
          if (!isHeld(x)) order.push_back(*norms.of(x));
        }
        order.push_back(*maker);
      }
    }
    for (const Value output : group.outputs) lastTouch[output] = written += bytesOf(output);
    if (isActivation(group, uses)) makers[group.outputs[0]] = &group;
    if (!group.cut && group.nodes[0]->is(ops::kNormalize)) norms[group.outputs[0]] = &group;
    for (const Value y : group.outputs) {
      if (!group.cut || !y.node().op().scalar || !isLarge(y) || uses.isKept(y)) continue;
      if (std::optional<Group> end = endOfSlabs(group, y, backend))
        makers[y] = &ends.emplace_back(std::move(*end));
    }
    order.push_back(group);
  }
  return order;
}

}  // namespace regrad::plan
