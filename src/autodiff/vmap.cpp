#include "autodiff/vmap.hpp"

#include <unordered_map>
#include <unordered_set>

#include "autodiff/loops.hpp"
#include "autodiff/reverse.hpp"
#include "autodiff/samples.hpp"
#include "ops/batch.hpp"
#include "ops/derivatives.hpp"
#include "ops/ops.hpp"
#include "ops/scan.hpp"

namespace regrad::autodiff {
namespace {

using namespace ops;

/// For an op with neither a rule nor a definition.
Values oneByOne(const Node& node, const Batch& batch) {
  const Lifted lifted(node, batch, false);
  std::vector<Values> parts(node.types().size());
  for (int64_t member = 0; member < batch.size.get(); ++member) {
    Values inputs = node.inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (batch.members[i]) inputs[i] = squeeze(sliceAxis(lifted.input(i), 0, member, 1), {0});
    }
    const Values results = node.graph().add(node.op(), inputs, node.attributes(), node.dims());
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(unsqueeze(results[i], {0}));
  }
  Values results;
  for (const Values& members : parts) results.push_back(concat(members, 0));
  return results;
}

using Pairs = std::vector<std::pair<Value, Value>>;

/// The gradient of a batch is the batch of the gradients.
Values batchCustomGradient(const Node& node, const Batch& batch) {
  const int64_t count = node.integer("count");
  const auto gradient = std::make_shared<CustomGradient>();
  gradient->rule = [single = node.get<std::shared_ptr<const Payload>>("rule")](
                       const Values& operands, const Values& results, const Values& g) {
    Pairs batched;
    const auto standIns = [&](const Values& stacks) {
      Values own = stacks;
      for (Value& x : own) {
        if (!x) continue;
        const Type type{x.dtype(), subShape(x.shape(), 1, x.rank())};
        const Value member = x.graph().standIn(type);
        batched.emplace_back(member, std::exchange(x, member));
      }
      return own;
    };
    Values gradients = static_cast<const CustomGradient&>(*single).rule(
        standIns(operands), standIns(results), standIns(g));
    for (Value& each : gradients) each = each ? vmap({each}, batched, results[0].dim(0))[0] : each;
    return gradients;
  };
  const Values stacks = Lifted(node, batch, false).wholes();
  return withGradient({stacks.begin(), stacks.begin() + count},
                      {stacks.begin() + count, stacks.end()}, gradient);
}

class Mapper {
 public:
  Mapper(const std::vector<std::pair<Value, Value>>& batched, Dim size, Draws draws)
      : members_(batched.begin(), batched.end()), size_(size), draws_(draws) {}

  void visit(const Values& values) {
    const auto isDone = [&](const Node& node) {
      return visited_.contains(&node) || (node.types().size() == 1 && membersOf(node.output()));
    };
    for (const Node* node : nodesBehind(values, isDone)) {
      if (!visited_.insert(node).second) continue;
      const Values results = node->graph().within(node->origin(), [&] { return map(*node); });
      for (int i = 0; i < std::ssize(results); ++i) members_.emplace(node->output(i), results[i]);
    }
  }

  Value stacked(Value value) const {
    const Shape shape = joined({size_}, value.shape());
    return membersOf(value) ? reshape(membersOf(value), shape) : broadcast(value, shape);
  }

  bool hasLoops() const { return hasLoops_; }

 private:
  Value membersOf(Value value) const {
    const auto found = members_.find(value);
    return found == members_.end() ? Value() : found->second;
  }

  /// Nothing, where all members share the results.
  Values map(const Node& node) {
    for (const Dim dim : node.dims()) {
      require(!membersOf(dim.value()),
              "a size depends on the data, and so would differ between the members of a batch");
    }
    Batch batch{size_, {}};
    for (const Value input : node.inputs()) batch.members.push_back(membersOf(input));
    const bool drawsAnew = draws_ == Draws::separate &&
                           involves(node, [](const Node& inner) { return inner.is(kRandom); });
    if (!drawsAnew && std::ranges::none_of(batch.members, &Value::operator bool)) return {};
    require(!isContainer(node.output()), "a sequence or a map cannot be batched");

    if (node.is(kMoments) && node.integer("begin") == 0 && draws_ == Draws::separate) {
      const Moments all = moments(Lifted(node, batch, false).input(0), 0, node.integer("end") + 1);
      return {broadcast(all.mean, joined({size_}, node.shape())),
              broadcast(all.variance, joined({size_}, node.shape()))};
    }
    if (node.op().batch != nullptr) return node.op().batch(node, batch);
    if (node.is(kScan)) {
      hasLoops_ = true;
      return batchScan(node, batch, draws_);
    }
    if (node.is(kCustomGradient)) return batchCustomGradient(node, batch);
    if (Values fused = batchAsSamples(node, batch); !fused.empty()) return fused;
    if (node.op().expand == nullptr) return oneByOne(node, batch);
    Values results = node.op().expand(node);
    visit(results);
    for (Value& result : results) result = membersOf(result) ? membersOf(result) : stacked(result);
    return results;
  }

  std::unordered_map<Value, Value> members_;
  std::unordered_set<const Node*> visited_;
  Dim size_;
  Draws draws_;
  bool hasLoops_ = false;
};

}  // namespace

Values vmap(const Values& values, const std::vector<std::pair<Value, Value>>& batched, Dim size,
            Draws draws) {
  RuleCounts counts;
  std::vector<std::string> warnings;
  Values results = resolveGradients(values, counts, warnings, Sizes::guessed);
  Mapper mapper(batched, size, draws);
  mapper.visit(results);
  for (Value& result : results) result = mapper.stacked(result);
  if (!mapper.hasLoops()) return results;
  // A count that all members share is still read from the loop for one, which owes it to no member.
  Values standIns, zeros;
  for (const auto& [one, all] : batched) {
    if (!one.is(kInput) || InputKey::of(one.node()).kind < InputKey::Kind::parameter) continue;
    standIns.push_back(one);
    zeros.push_back(zerosLike(one));
  }
  return substituted(results, standIns, zeros);
}

}  // namespace regrad::autodiff
