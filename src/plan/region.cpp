#include "plan/region.hpp"

#include <algorithm>
#include <queue>

#include "plan/views.hpp"

namespace regrad::plan {
namespace {

bool isCut(const RowRule::Operand& operand) { return operand.reads != RowRule::Reads::whole; }

void widen(Rows& rows, Rows more) {
  rows = rows.size() == 0 ? more
                          : Rows{std::min(rows.begin, more.begin), std::max(rows.end, more.end)};
}

}  // namespace

std::optional<Region> Region::of(const Nodes& nodes, const Values& outputs, int64_t depth) {
  // The search for slabs tries many regions for each plan, and searching so few costs less than
  // hashing.
  const auto has = [](const auto& list, auto item) {
    return std::ranges::find(list, item) != list.end();
  };
  Region region;
  region.members_.reserve(2 * nodes.size());
  region.outputs_ = outputs;

  // Youngest first, so that a node comes after all its readers.
  const auto isOlder = [](const Node* a, const Node* b) { return a->id() < b->id(); };
  std::priority_queue<const Node*, std::vector<const Node*>, decltype(isOlder)> waiting;
  Values wanted = outputs;
  Nodes read;
  for (const Value output : outputs) waiting.push(&output.node());
  for (; !waiting.empty(); waiting.pop()) {
    const Node* node = waiting.top();
    if (!region.members_.empty() && region.members_.back().node == node) continue;
    const bool readsSecond = node->types().size() > 1 && has(wanted, node->output(1));
    std::optional<RowRule> rule = rowRuleOf(*node, depth, readsSecond);
    if (!rule || (rule->totals && has(read, node))) return std::nullopt;
    for (const RowRule::Operand& operand : rule->operands) {
      const Value x = operand.value;
      const bool isMade = has(nodes, &baseOf(x).node());
      if (isMade && !isCut(operand)) return std::nullopt;
      // A broadcast is made again, since the copy of one would be large.
      const bool follows = isCut(operand) && isView(x.node()) && !x.is(ops::kReshape) &&
                           rowRuleOf(x.node(), depth, false);
      if (isMade || follows) {
        wanted.push_back(x);
        read.push_back(&x.node());
        waiting.push(&x.node());
      } else if (const Source source{x, isCut(operand)};
                 std::ranges::count(region.sources_, source) == 0) {
        region.sources_.push_back(source);
      }
    }
    region.members_.push_back({node, std::move(*rule)});
  }
  if (region.members_.empty()) return std::nullopt;
  std::ranges::reverse(region.members_);
  const auto isEmpty = [](const Member& member) {
    return std::ranges::count(member.rule.domain.shape(), Dim(0)) > 0;
  };
  if (std::ranges::any_of(region.members_, isEmpty)) return std::nullopt;
  for (const Member& member : region.members_) {
    // Each output needs slabs of its own. What else has one sample serves all slabs alike.
    const Dim samples = member.rule.domain.dim(0);
    const bool isShared = samples == 1 && isView(*member.node);
    if (samples != region.samples() && !isShared) return std::nullopt;
  }
  return region;
}

std::optional<size_t> Region::placeOf(Value value) const {
  const auto idOf = [](const Member& member) { return member.node->id(); };
  const auto found = std::ranges::lower_bound(members_, value.node().id(), {}, idOf);
  if (found == members_.end() || found->node != &value.node()) return std::nullopt;
  return found - members_.begin();
}

std::optional<size_t> Region::memberOf(const RowRule::Operand& operand) const {
  return isCut(operand) ? placeOf(operand.value) : std::nullopt;
}

size_t Region::sourceOf(const RowRule::Operand& operand) const {
  return std::ranges::find(sources_, Source{operand.value, isCut(operand)}) - sources_.begin();
}

Rows Region::shareOf(const Cut& cut, int64_t band, Value tensor) {
  const int64_t height = tensor.dim(1).get();
  const int64_t rows = cut.rows * ((height + cut.height / 2) / cut.height);
  return {std::min(band * rows, height),
          band + 1 == cut.bands ? height : std::min((band + 1) * rows, height)};
}

std::optional<Region::Band> Region::band(const Cut& cut, int64_t band) const {
  Band rows{std::vector<Rows>(members_.size()), std::vector<Rows>(sources_.size())};
  for (const Value output : outputs_) {
    const size_t i = memberOf(output);
    rows.members[i] = shareOf(cut, band, members_[i].rule.domain);
    if (rows.members[i].size() == 0) return std::nullopt;
  }
  for (size_t i = members_.size(); i-- > 0;) {
    for (const RowRule::Operand& operand : members_[i].rule.operands) {
      if (!isCut(operand)) continue;
      const Rows read = rowsRead(*members_[i].node, operand, rows.members[i]);
      if (read.size() <= 0) return std::nullopt;
      const std::optional<size_t> member = memberOf(operand);
      widen(member ? rows.members[*member] : rows.sources[sourceOf(operand)], read);
    }
  }
  return rows;
}

}  // namespace regrad::plan
