#include "plan/slab_costs.hpp"

#include <bit>

#include "base/forced_paths.hpp"
#include "ops/arithmetic.hpp"
#include "ops/ops.hpp"
#include "plan/region.hpp"
#include "plan/views.hpp"

namespace regrad::plan {
namespace {

// The cut decides the order of sums, so these are the same on every machine.
constexpr size_t kLargeBytes = 512 << 10;
constexpr int64_t kSlabBytes = 512 << 10;  ///< of one kernel's operands; half of a common L2
constexpr int64_t kFewestSlabs = 16;       ///< they are all that the threads can share
constexpr int64_t kMostSlabs = 8192;

constexpr double kMultiplyAddsPerSavedByte = 4;
constexpr double kCached = 0.2;   ///< a byte that comes from L2
constexpr double kWritten = 2;    ///< a line is read before it is written
constexpr double kKernel = 2000;  ///< starting one

double bytes(Value x) { return static_cast<double>(bytesOf(x)); }
double traffic(Value x) { return isLarge(x) ? std::min(bytes(x), bytes(baseOf(x))) : 0; }

/// The most bytes of one sample that any of the kernels reads and writes.
int64_t sampleBytes(const std::vector<const Group*>& parts, int64_t samples) {
  double most = 0;
  for (const Group* part : parts) {
    double sum = 0;
    for (const Values* list : {&part->inputs, &part->outputs}) {
      for (const Value x : *list) sum += traffic(x);
    }
    most = std::max(most, sum);
  }
  return std::max<int64_t>(static_cast<int64_t>(most) / samples, 1);
}

std::optional<Cut> intoBands(const Region& region, const Values& outputs, int64_t wanted) {
  Cut cut{.height = INT64_MAX};
  for (const Value output : outputs) {
    const Value domain = region.members()[region.memberOf(output)].rule.domain;
    cut.height = std::min(cut.height, domain.dim(1).get());
  }
  cut.rows = ceilDiv(cut.height, wanted);
  const auto hasTiles = [](const Region::Member& member) { return member.node->has("winograd"); };
  if (std::ranges::any_of(region.members(), hasTiles)) cut.rows = roundUp(cut.rows, 4);
  cut.bands = ceilDiv(cut.height, cut.rows);
  const auto exists = [&](int64_t band) { return region.band(cut, band).has_value(); };
  if (cut.bands < 2 || region.samples() * cut.bands > kMostSlabs ||
      !std::ranges::all_of(Ints{0, cut.bands / 2, cut.bands - 1}, exists)) {
    return std::nullopt;
  }
  return cut;
}

/// Reading a weight again. Absent if the weights would crowd
/// the slab out of the cache.
std::optional<double> weightCost(const Region& region) {
  double held = 0, cost = 0;
  for (const auto& [node, rule] : region.members()) {
    const double growth = node->has("winograd") ? 4 : 1;
    if (rule.totals) cost += (kWritten + growth) * bytes(node->output());
    if (rule.totals) held += growth * bytes(node->output());
    for (const auto& [x, reads] : rule.operands) {
      if (reads != RowRule::Reads::whole) continue;
      held += growth * bytes(x);
      cost += growth * bytes(x) * kCached;
    }
  }
  return held <= static_cast<double>(kSlabBytes) ? std::optional(cost) : std::nullopt;
}

/// The rows that neighbouring bands both compute.
double overlapCost(const Region& region, const Cut& cut) {
  const Region::Band band = *region.band(cut, cut.bands / 2);
  double cost = 0;
  for (size_t i = 0; i < band.members.size(); ++i) {
    const auto& [node, rule] = region.members()[i];
    if (isView(*node)) continue;
    const int64_t share = Region::shareOf(cut, cut.bands / 2, rule.domain).size();
    const double excess = static_cast<double>(band.members[i].size() - share) /
                          static_cast<double>(std::max<int64_t>(share, 1));
    const double work = ops::multiplyAddsOf(*node) / kMultiplyAddsPerSavedByte;
    cost += std::max(excess, 0.0) * (work + kCached / 2 * bytes(rule.domain));
  }
  return cost;
}

}  // namespace

bool isLarge(Value tensor) {
  constexpr int64_t kFewestForced = 16;  // elements, so that some tensors are still small
  return bytesOf(tensor) >= kLargeBytes ||
         (isForced(Path::slabs) && product(tensor.sizes()) >= kFewestForced);
}

bool shunsSlabs(const Node& node) {
  const auto fits = [](const std::optional<RowRule>& rule) {
    return rule && std::ranges::none_of(rule->operands, [](const RowRule::Operand& operand) {
             return operand.reads == RowRule::Reads::whole && bytes(operand.value) > kSlabBytes;
           });
  };
  const std::optional<RowRule> bySamples = rowRuleOf(node, 1, true);
  return !bySamples || (!fits(bySamples) && !fits(rowRuleOf(node, 2, false)));
}

double trafficOf(const Group& group) {
  double sum = 0;
  for (const Value x : group.inputs) sum += traffic(x);
  for (const Value y : group.outputs) sum += kWritten * traffic(y);
  return sum;
}

std::optional<PricedCut> cutFor(const Group& group, const std::vector<const Group*>& parts) {
  std::optional<Region> region = Region::of(group.nodes, group.outputs, 1);
  if (!region) {
    // A single sample looks like an operand that all samples share, until it is cut into rows.
    const Value first = group.nodes[0]->output();
    if (first.rank() > 2 && first.dim(0) == 1) region = Region::of(group.nodes, group.outputs, 2);
    if (!region || region->samples() > 1) return std::nullopt;
  }
  const int64_t samples = region->samples();
  const int64_t each = sampleBytes(parts, samples);
  int64_t slabs = std::max(kFewestSlabs, ceilDiv(samples * each, kSlabBytes));
  if (isForced(Path::slabs)) {
    slabs = samples == 1 || (samples <= kFewestSlabs && isForced(Path::bands))
                ? 3 * samples
                : std::min<int64_t>(samples, 3);
  }
  std::optional<Cut> cut;
  if (slabs <= samples) {
    slabs = std::min(static_cast<int64_t>(std::bit_ceil<uint64_t>(slabs)), kMostSlabs);
    cut = Cut{.samples = ceilDiv(samples, slabs)};
  } else {
    region = Region::of(group.nodes, group.outputs, 2);
    if (region) cut = intoBands(*region, group.outputs, ceilDiv(slabs, samples));
  }
  const std::optional<double> weights = cut ? weightCost(*region) : std::nullopt;
  if (!weights) return std::nullopt;
  if (isForced(Path::slabs)) return PricedCut{*cut, 0};

  slabs = ceilDiv(samples, cut->samples) * cut->bands;
  double cost =
      static_cast<double>(slabs) * (*weights + kKernel * static_cast<double>(parts.size()));
  if (cut->bands > 1) cost += overlapCost(*region, *cut);
  for (const Region::Source& source : region->sources()) cost += traffic(source.value);
  for (const Value output : group.outputs) cost += kWritten * traffic(output);
  return PricedCut{*cut, cost};
}

}  // namespace regrad::plan
