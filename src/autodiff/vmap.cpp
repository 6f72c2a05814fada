#include "autodiff/vmap.hpp"

#include <unordered_map>
#include <unordered_set>

#include "autodiff/reverse.hpp"
#include "ops/batch.hpp"
#include "ops/ops.hpp"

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
    const bool drawsAnew = node.is(kRandom) && draws_ == Draws::separate;
    if (!drawsAnew && std::ranges::none_of(batch.members, &Value::operator bool)) return {};
    require(!isContainer(node.output()), "a sequence or a map cannot be batched");

    if (node.op().batch != nullptr) return node.op().batch(node, batch);
    if (node.op().scalar) return batchElementwise(node, batch);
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
};

}  // namespace

Values vmap(const Values& values, const std::vector<std::pair<Value, Value>>& batched, Dim size,
            Draws draws) {
  RuleCounts counts;
  std::vector<std::string> warnings;
  Values results = resolveGradients(values, counts, warnings);
  Mapper mapper(batched, size, draws);
  mapper.visit(results);
  for (Value& result : results) result = mapper.stacked(result);
  return results;
}

}  // namespace regrad::autodiff
