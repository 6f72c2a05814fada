#include "generate/limits.hpp"

#include <set>

#include "base/element.hpp"
#include "ops/indexing.hpp"

namespace regrad::generate {
namespace {

bool readsTable(const Node& node) {
  return node.is(ops::kGather) && node.input(0).node().source() == Node::Source::constants &&
         isStatic(node.input(0).shape());
}

int64_t tableRowsOf(const Node& gather) {
  return gather.input(0).dim(gather.integer("axis")).get();
}

/// `value` when the last of so many tokens runs.
std::optional<Tensor> atTotal(Value value, const Lengths& lengths, int64_t total) {
  const bool hasCache = !lengths.held.isStatic();
  return Probe(lengths, total - 1, hasCache ? 1 : total)(value);
}

}  // namespace

std::optional<int64_t> contextOf(Value result, const Lengths& lengths) {
  const std::vector<const Node*> nodes = nodesBehind({result});
  const ValueMap<bool> independent = independentOfTokens(nodes, lengths);
  Probe few(lengths, 0, 2);
  std::optional<int64_t> context;
  std::set<std::pair<size_t, int64_t>> seen;
  for (const Node* node : nodes) {
    if (!readsTable(*node) || !independent.of(node->output())) continue;
    const Value indices = node->input(1);
    const int64_t rows = tableRowsOf(*node);
    if (!seen.emplace(indices.number(), rows).second) continue;
    const std::optional<Ints> shape = few(indices.shape());
    if (!shape || product(*shape) != few.count()) continue;
    // Some models leave the first rows unused.
    const std::optional<Tensor> past = atTotal(indices, lengths, rows + 1);
    const int64_t excess = past ? elementOf<int64_t>(*past, past->size() - 1) - rows : -1;
    if (excess >= 0 && excess < rows) context = std::min(context.value_or(rows), rows - excess);
  }
  return context;
}

std::optional<int64_t> vocabularyOf(Value logits, const Lengths& lengths) {
  if (!logits.dim(-1).isStatic()) return std::nullopt;
  int64_t size = logits.dim(-1).get();
  const std::vector<const Node*> nodes = nodesBehind({logits});
  const ValueMap<bool> independent = independentOfTokens(nodes, lengths);
  for (const Node* node : nodes) {
    if (readsTable(*node) && !independent.of(node->output()))
      size = std::max(size, tableRowsOf(*node));
  }
  return size;
}

std::optional<int64_t> turningPoint(const Values& conditions, const Lengths& lengths) {
  // Exporters ask whether there is a cache at all, and that changes no result.
  constexpr int64_t kLeast = 4, kMost = 1 << 18;
  for (const Value condition : lengths.held.isStatic() ? Values() : conditions) {
    const auto answer = [&](int64_t total) {
      const std::optional<Tensor> truth = atTotal(condition, lengths, total);
      return truth ? std::optional(truth->item<bool>()) : std::nullopt;
    };
    const std::optional<bool> early = answer(kLeast);
    if (!early || answer(kMost) != !*early) continue;
    int64_t low = kLeast, high = kMost;
    while (high - low > 1) (answer((low + high) / 2) == early ? low : high) = (low + high) / 2;
    return high;
  }
  return std::nullopt;
}

}  // namespace regrad::generate
