#include <unordered_map>

#include "ops/table_rows.hpp"
#include "patterns/match.hpp"
#include "patterns/tables.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

bool addsToRows(const Node& node) {
  return node.is(kScatter) && combineOf(node) == Combine::add && picksRows(node);
}

/// The nodes that make `gradient` of zeros, scalars and additions to rows, oldest first. None if
/// anything else goes into it.
std::vector<const Node*> sparseNodesOf(Value gradient) {
  std::map<int64_t, const Node*> found;
  for (Values waiting = {gradient}; !waiting.empty();) {
    const Value value = waiting.back();
    waiting.pop_back();
    const Node& node = value.node();
    if (value.rank() == 0 || value.count() == 1 || uniformValue(value)) continue;
    if (value.shape() != gradient.shape() || !(addsToRows(node) || node.op().scalar)) return {};
    if (!found.emplace(node.id(), &node).second) continue;
    waiting.insert(waiting.end(), node.inputs().begin(),
                   node.op().scalar ? node.inputs().end() : node.inputs().begin() + 1);
  }
  std::vector<const Node*> nodes;
  nodes.reserve(found.size());
  for (const auto& [id, node] : found) nodes.push_back(node);
  return nodes;
}

/// For `wanted` and the indices of each scatter, their places in `wanted`, by one search.
std::unordered_map<Value, Value> placesOfAll(const std::vector<const Node*>& nodes, Value wanted,
                                             int64_t size) {
  std::unordered_map<Value, Value> places = {{wanted, {}}};
  Values lists = {wanted}, wide = {wanted};
  for (const Node* node : nodes) {
    if (!node->is(kScatter) || !places.try_emplace(node->input(1)).second) continue;
    lists.push_back(node->input(1));
    wide.push_back(cast(lists.back(), DType::int64));
  }
  const Value all = placesIn(concat(wide, 0), wanted, size);
  for (Dim start = 0; const Value list : lists) {
    places[list] = sliceAxis(all, 0, start, list.dim(0));
    start = start + list.dim(0);
  }
  return places;
}

// The same sums in the same order, in a table with a row for each index and one for all others.
Replacement sumRowsLookedUp(const Node& take) {
  const Value gradient = take.input(0), wanted = take.input(1);
  if (take.shape() == gradient.shape() || gradient.count() == 0) return std::nullopt;
  const std::vector<const Node*> nodes = sparseNodesOf(gradient);
  if (std::ranges::none_of(nodes, [](const Node* node) { return node->is(kScatter); }))
    return std::nullopt;

  const auto places = placesOfAll(nodes, wanted, gradient.dim(0).get());
  Shape shape = gradient.shape();
  shape[0] = wanted.dim(0) + 1;
  std::unordered_map<Value, Value> made;
  const auto shrunk = [&](Value x) {
    if (const auto found = made.find(x); found != made.end()) return found->second;
    const std::optional<double> number = uniformValue(x);
    return number ? full(take.graph(), shape, *number, x.dtype()) : x;
  };
  for (const Node* node : nodes) {
    if (node->is(kScatter)) {
      made[node->output()] = scatter(shrunk(node->input(0)), places.at(node->input(1)),
                                     node->input(2), 0, Combine::add);
      continue;
    }
    Values operands;
    for (const Value input : node->inputs()) operands.push_back(shrunk(input));
    made[node->output()] = applyLike(*node, operands);
  }
  return gather(made.at(gradient), places.at(wanted), 0);
}

Replacement gatherBeforeCast(const Node& node) {
  const Value table = argumentOf(Scalar::cast, node.input(0));
  if (!table || !table.is(kInput) || node.output().count() >= table.count()) return std::nullopt;
  return cast(gather(table, node.input(1), node.integer("axis")), node.dtype());
}

}  // namespace

std::vector<Pattern> lookups() {
  using enum Pattern::Use;
  return {
      {"SumRowsLookedUp",
       byDefault,
       {&kTakeRows},
       sumRowsLookedUp,
       "Adds up an embedding's gradient for the rows that were read, and makes no others"},
      {"GatherBeforeCast",
       byDefault,
       {&kGather},
       gatherBeforeCast,
       "Converts the rows that are read of a table, and not the whole table"},
  };
}

}  // namespace regrad::rewrites
