// Chooses which groups share slabs: of all ways to cut their sequence into runs, the cheapest.
#include "plan/slabs.hpp"

#include <unordered_set>

#include "base/forced_paths.hpp"
#include "ops/ops.hpp"
#include "plan/region.hpp"
#include "plan/slab_costs.hpp"
#include "plan/views.hpp"

namespace regrad::plan {
namespace {

constexpr size_t kLongestRun = 16;

bool touchesLarge(const Group& group) {
  return std::ranges::any_of(group.inputs, isLarge) || std::ranges::any_of(group.outputs, isLarge);
}

bool readsAny(const Group& group, const std::unordered_set<Value>& values) {
  return std::ranges::any_of(group.inputs, [&](Value x) { return values.contains(baseOf(x)); });
}

bool canBeCut(const Group& group) {
  return !group.updating && (group.fused || !shunsSlabs(*group.nodes[0]));
}

bool canLead(const Group& group) { return touchesLarge(group) && canBeCut(group); }

class Search {
 public:
  Search(std::vector<Group> groups, const Computation& computation) : groups_(std::move(groups)) {
    for (const Value value : computation.values()) kept_[baseOf(value)] = true;
    for (size_t i = 0; i < groups_.size(); ++i) {
      for (const Value input : groups_[i].inputs) readers_[baseOf(input)].push_back(i);
      for (const Value output : groups_[i].outputs) makers_[output] = i;
    }
  }

  std::vector<Group> run() {
    // saved[i] is the most that the groups from i on can save, and chosen[i] the run from i.
    std::vector<double> saved(groups_.size() + 1);
    std::vector<std::optional<Run>> chosen(groups_.size());
    for (size_t first = groups_.size(); first-- > 0;) {
      saved[first] = saved[first + 1];
      if (!canLead(groups_[first])) continue;
      forEachRun(first, [&](const Run& run) {
        if (run.saving + saved[run.end] <= saved[first]) return;
        saved[first] = run.saving + saved[run.end];
        chosen[first] = run;
      });
    }
    std::vector<Group> order;
    for (size_t i = 0; i < groups_.size();) {
      if (!chosen[i] || !hasAllBands(chosen[i]->joined)) {
        order.push_back(groups_[i++]);
        continue;
      }
      for (const size_t early : chosen[i]->before) order.push_back(groups_[early]);
      order.push_back(chosen[i]->joined);
      for (const size_t late : chosen[i]->after) order.push_back(groups_[late]);
      i = chosen[i]->end;
    }
    return settled(std::move(order));
  }

 private:
  /// Groups of large tensors, joined. The small groups between them go before or after.
  struct Run {
    Group joined;
    std::vector<size_t> members, before, after;
    size_t end = 0;
    double saving = 0;
  };

  template <class Visit>
  void forEachRun(size_t first, Visit visit) const {
    Run run;
    std::unordered_set<Value> made, late;
    for (size_t i = first; i < groups_.size() && run.members.size() < kLongestRun; ++i) {
      const Group& group = groups_[i];
      // Other small kernels may have an order to keep, as collectives do.
      const bool isCheck =
          (group.nodes[0]->is(ops::kAllFinite) || group.nodes[0]->is(ops::kCheck)) &&
          !touchesLarge(group);
      if (!canBeCut(group) && !isCheck) return;
      if (!touchesLarge(group)) {
        const bool waits = readsAny(group, made) || readsAny(group, late);
        (waits ? run.after : run.before).push_back(i);
        if (waits) late.insert(group.outputs.begin(), group.outputs.end());
        continue;
      }
      if (readsAny(group, late)) return;
      made.insert(group.outputs.begin(), group.outputs.end());
      run.members.push_back(i);
      run.end = i + 1;
      if (!price(run)) return;
      visit(run);
    }
  }

  /// The group that makes `value`, if a slab at `now` had better make it again: a few element-wise
  /// ops on one large tensor that is still held then, as a norm's activation is in a backward pass.
  const Group* remakerOf(Value value, size_t now) const {
    const std::optional<size_t> maker = makers_.of(value);
    if (!maker || !isLarge(value) || kept_.of(value)) return nullptr;
    const Group& group = groups_[*maker];
    if (!group.fused || group.outputs.size() > 1 || value.is(ops::kSum) || !isCheap(group.nodes) ||
        std::ranges::count_if(group.inputs, isLarge) != 1) {
      return nullptr;
    }
    // A small operand may be made within earlier slabs too, and is then stored only for a reader.
    const auto isHeld = [&](Value x) {
      const std::optional<size_t> made = makers_.of(baseOf(x));
      return readers_.of(baseOf(x)).back() >= now ||
             (!isLarge(x) && (!made || !canLead(groups_[*made]) || baseOf(x).is(ops::kMoments)));
    };
    return std::ranges::all_of(group.inputs, isHeld) ? &group : nullptr;
  }

  /// Joins the members and sets the saving. False if they have no cut.
  bool price(Run& run) const {
    const auto isMember = [&](size_t i) { return std::ranges::binary_search(run.members, i); };
    std::vector<const Group*> parts;
    run.saving = 0;
    for (const size_t i : run.members) {
      for (const Value input : groups_[i].inputs) {
        const Group* remaker = remakerOf(baseOf(input), run.members[0]);
        if (remaker == nullptr || *makers_.of(baseOf(input)) >= run.members[0] ||
            std::ranges::count(parts, remaker) > 0) {
          continue;
        }
        parts.push_back(remaker);
        // It may then never be written.
        run.saving += static_cast<double>(bytesOf(remaker->outputs[0])) / 2;
      }
      parts.push_back(&groups_[i]);
      run.saving += trafficOf(groups_[i]);
    }
    Group& joined = run.joined = {};
    for (const Group* part : parts) {
      joined.nodes.insert(joined.nodes.end(), part->nodes.begin(), part->nodes.end());
    }
    double hoped = 0;
    for (const size_t i : run.members) {
      for (const Value output : groups_[i].outputs) {
        const auto& readers = readers_.of(output);
        const bool isRead = !std::ranges::all_of(readers, isMember);
        if (!isRead && !kept_.of(output) && !output.is(ops::kMoments)) continue;
        joined.outputs.push_back(output);
        if (isRead && remakerOf(output, readers.back()))
          hoped += static_cast<double>(bytesOf(output));
      }
    }
    const std::optional<PricedCut> priced = cutFor(joined, parts);
    if (!priced) return false;
    joined.cut = priced->cut;
    run.saving += (run.members.size() > 1 ? hoped : 0) - priced->cost;
    // Long runs then win over their pieces.
    if (isForced(Path::slabs)) run.saving *= static_cast<double>(run.members.size());
    return true;
  }

  static bool hasAllBands(const Group& group) {
    const Cut& cut = *group.cut;
    const std::optional<Region> region = Region::of(group.nodes, group.outputs, cut.depth());
    const auto exists = [&](int64_t band) { return region->band(cut, band).has_value(); };
    return cut.bands == 1 || std::ranges::all_of(sequence(0, cut.bands), exists);
  }

  /// Drops what all its readers now make again, and lists what each joined group reads.
  std::vector<Group> settled(std::vector<Group> groups) const {
    ValueMap<bool> read;
    const auto isUnread = [&](Value output) {
      return !read.of(output) && !kept_.of(output) && !output.is(ops::kMoments);
    };
    for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
      if (group->cut || group->fused) group->outputs.eraseIf(isUnread);
      if (group->outputs.empty()) continue;
      if (group->cut) {
        const Region region = *Region::of(group->nodes, group->outputs, group->cut->depth());
        for (const Region::Source& source : region.sources()) group->inputs.push_back(source.value);
      }
      for (const Value input : group->inputs) read[baseOf(input)] = true;
    }
    std::erase_if(groups, [](const Group& group) { return group.outputs.empty(); });
    return groups;
  }

  std::vector<Group> groups_;
  ValueMap<bool> kept_;
  ValueMap<SmallVector<size_t, 1>> readers_;  ///< ascending
  ValueMap<std::optional<size_t>> makers_;
};

}  // namespace

std::vector<Group> withSlabs(std::vector<Group> groups, const Computation& computation) {
  // Slabs save no traffic where only weights are large, as in decoding.
  const auto mayGain = [](const Group& group) {
    const auto varies = [](Value x) { return isLarge(x) && !baseOf(x).is(kConstant); };
    return (std::ranges::any_of(group.inputs, varies) ||
            std::ranges::any_of(group.outputs, isLarge)) &&
           canBeCut(group);
  };
  if (std::ranges::none_of(groups, mayGain)) return groups;
  return Search(std::move(groups), computation).run();
}

}  // namespace regrad::plan
