#include "autodiff/loop_history.hpp"

#include <unordered_set>

#include "ops/attention.hpp"
#include "ops/ops.hpp"
#include "ops/recurrence.hpp"

namespace regrad::autodiff {
namespace {

/// A gather is among them since its table may be a large state, which then needs no history.
bool isCostlyToRepeat(const Node& node) {
  using namespace ops;
  return node.is(kMatmul) || node.is(kConv) || node.is(kConvInputGrad) || node.is(kAttention) ||
         node.is(kDropoutAttention) || node.is(kRecurrence) ||
         (node.is(kGather) && node.input(0).is(kInput));
}

bool onlyRearranges(const Node& node) {
  return node.is(ops::kReshape) || node.is(ops::kTranspose) || node.is(ops::kBroadcast) ||
         node.is(ops::kTag);
}

bool canBeStacked(const Node& node) {
  const auto isSteady = [](const Type& type) {
    return type.dtype != DType::string && std::ranges::all_of(type.shape, [](Dim dim) {
             return dim.isStatic() || dim.value().node().source() != Node::Source::data;
           });
  };
  return node.source() == Node::Source::data && !node.is(ops::kScan) && !node.is(ops::kHostCall) &&
         std::ranges::all_of(node.types(), isSteady);
}

}  // namespace

History historyFor(const Node& scan, const ops::ScanOperands& arguments, const Values& back) {
  const ops::ScanBody& body = ops::bodyOf(scan);
  // The shapes within a branch may be invalid where it is not taken.
  if (!body.options.hoists) return {};
  const std::vector<const Node*> nodes = nodesBehind(body.results);
  Values firsts;
  for (const Node* node : nodes) firsts.push_back(node->output());
  const Values twins = ops::instantiated(scan, firsts, arguments);
  std::unordered_set<const Node*> forward, read;
  for (const Value twin : twins) forward.insert(&twin.node());
  std::ignore = nodesBehind(back, [&](const Node& node) {
    if (!forward.contains(&node)) return false;
    const Node* source = &node;
    while (onlyRearranges(*source)) source = &source->input(0).node();
    read.insert(source);
    return true;
  });

  History history;
  std::unordered_set<const Node*> costly;  // to make again from what is kept
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = *nodes[i];
    const Node& twin = twins[i].node();
    const auto isCostly = [&](Value x) { return costly.contains(&x.node()); };
    if (!isCostlyToRepeat(node) && std::ranges::none_of(node.inputs(), isCostly)) continue;
    if (!read.contains(&twin) || !twin.is(node.op()) || !canBeStacked(node)) {
      costly.insert(&node);
      continue;
    }
    for (int k = 0; k < std::ssize(node.types()); ++k) {
      history.ofBody.push_back(node.output(k));
      history.ofTrip.push_back(twin.output(k));
    }
  }
  return history;
}

}  // namespace regrad::autodiff
