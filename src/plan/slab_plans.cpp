// Builds the computation of each slab, and plans those that differ.
#include "base/forced_paths.hpp"
#include "ops/ops.hpp"
#include "plan/memory.hpp"
#include "plan/planner.hpp"
#include "plan/region.hpp"
#include "plan/slabs.hpp"
#include "plan/views.hpp"

namespace regrad::plan {
namespace {

/// Where a slab of a dense tensor begins, in bytes.
int64_t startOf(Value tensor, int64_t sample, int64_t row) {
  const Ints strides = broadcastStrides(tensor.sizes());
  return regrad::bytesOf(tensor.dtype(), sample * strides[0] + (row > 0 ? row * strides[1] : 0));
}

Value rowsOf(Value x, Rows held, Rows wanted) {
  return ops::sliceAxis(x, 1, wanted.begin - held.begin, wanted.size());
}

class SlabPlanner {
 public:
  SlabPlanner(const Group& group, const Backend& backend)
      : group_(group),
        cut_(*group.cut),
        backend_(backend),
        region_(*Region::of(group.nodes, group.outputs, cut_.depth())) {}

  Slabs run() {
    // All samples have the same bands, and all runs of samples but the last the same length.
    std::map<std::pair<int64_t, int64_t>, size_t> forms;
    std::vector<std::optional<Region::Band>> bands(cut_.bands);
    for (int64_t b = 0; cut_.bands > 1 && b < cut_.bands; ++b) bands[b] = region_.band(cut_, b);
    for (int64_t first = 0; first < region_.samples(); first += cut_.samples) {
      const int64_t samples = std::min(cut_.samples, region_.samples() - first);
      for (int64_t b = 0; b < cut_.bands; ++b) {
        const auto [form, isNew] = forms.try_emplace({samples, b});
        if (isNew) form->second = formOf(resultsOf(samples, b, bands[b]));
        addSlab(form->second, first, b, bands[b]);
      }
    }
    addTotals();
    for (size_t output = 0; output < group_.outputs.size(); ++output) {
      for (size_t input = 0; input < group_.inputs.size(); ++input) {
        if (overwrites(output, input)) slabs_.overwrites.emplace_back(output, input);
      }
    }
    return std::move(slabs_);
  }

 private:
  const RowRule& ruleOf(Value output) const {
    return region_.members()[region_.memberOf(output)].rule;
  }

  /// A constant stays one, so that kernels can pack it ahead of time.
  Value sourceOf(size_t i, int64_t samples, const std::optional<Region::Band>& band) const {
    const auto& [value, isCut] = region_.sources()[i];
    if (!isCut && baseOf(value).is(kConstant)) return value;
    Type type = value.type();
    if (isCut && type.shape[0] != 1) type.shape[0] = samples;
    if (isCut && band) type.shape[1] = band->sources[i].size();
    const Ints index = {static_cast<int64_t>(i), group_.outputs[0].node().id()};
    return value.graph().input({InputKey::Kind::handed, "", index}, type);
  }

  Values resultsOf(int64_t samples, int64_t number, const std::optional<Region::Band>& band) const {
    std::vector<Values> made;
    for (const Region::Member& member : region_.members()) {
      const Node& node = *member.node;
      const std::optional<Rows> own =
          band ? std::optional(band->members[made.size()]) : std::nullopt;
      Values operands;
      for (const RowRule::Operand& operand : member.rule.operands) {
        const std::optional<size_t> maker = region_.memberOf(operand);
        const size_t i = maker ? *maker : region_.sourceOf(operand);
        Value x = maker ? made[i][operand.value.index()] : sourceOf(i, samples, band);
        if (band && operand.reads != RowRule::Reads::whole) {
          x = rowsOf(x, (maker ? band->members : band->sources)[i], rowsRead(node, operand, *own));
        }
        operands.push_back(x);
      }
      made.push_back(node.graph().within(
          node.origin(), [&] { return onSlab(node, member.rule, operands, samples, own); }));
    }
    Values results;
    for (const Value output : group_.outputs) {
      const size_t i = region_.memberOf(output);
      const Value y = made[i][output.index()];
      const bool isBand = band && !ruleOf(output).totals;
      results.push_back(isBand ? rowsOf(y, band->members[i], Region::shareOf(cut_, number, output))
                               : y);
    }
    return results;
  }

  /// One expression is one node, so slabs of one form have the very same results.
  size_t formOf(const Values& results) {
    const size_t form = std::ranges::find(known_, results) - known_.begin();
    if (form < known_.size()) return form;
    known_.push_back(results);
    slabs_.forms.push_back({makePlan({results}, backend_, {.fuse = true}), {}});
    Slabs::Form& added = slabs_.forms.back();
    for (const InputKey& input : added.plan.inputs) added.sources.push_back(input.index[0]);
    return form;
  }

  void addSlab(size_t form, int64_t sample, int64_t number,
               const std::optional<Region::Band>& band) {
    Slabs::Slab slab{form, {}, {}};
    for (const auto& [value, isCut] : region_.sources()) {
      const int64_t row = band ? band->sources[slab.inputs.size()].begin : 0;
      slab.inputs.push_back(isCut ? startOf(value, sample, row) : 0);
    }
    for (const Value output : group_.outputs) {
      const bool totals = ruleOf(output).totals;
      const int64_t row = band && !totals ? Region::shareOf(cut_, number, output).begin : 0;
      slab.outputs.push_back(totals ? 0 : startOf(output, sample, row));
    }
    slabs_.slabs.push_back(std::move(slab));
  }

  void addTotals() {
    for (size_t i = 0; i < group_.outputs.size(); ++i) {
      const Value output = group_.outputs[i];
      if (!ruleOf(output).totals || output.index() > 0) continue;
      const int64_t size = product(known_[0][i].sizes());
      Slabs::Total total{i, output.dtype(), size, product(output.sizes()) / size, {}};
      for (const Slabs::Slab& slab : slabs_.slabs) {
        if (!output.is(ops::kMoments)) break;
        total.weights.push_back(product(known_[slab.form][i].operand(0).sizes()));
      }
      slabs_.totals.push_back(std::move(total));
    }
  }

  /// Whether each slab reads just the part of the input that it writes, and reads it first.
  bool overwrites(size_t output, size_t input) const {
    const auto isInStep = [&](const Slabs::Slab& slab) {
      return slab.inputs[input] == slab.outputs[output];
    };
    if (group_.inputs[input].type() != group_.outputs[output].type() ||
        ruleOf(group_.outputs[output]).totals || !std::ranges::all_of(slabs_.slabs, isInStep)) {
      return false;
    }
    return std::ranges::all_of(slabs_.forms, [&](const Slabs::Form& form) {
      const Plan& plan = form.plan;
      const auto bufferOf = [&](Buffer::Kind kind, size_t place) -> size_t {
        const auto isIt = [&](const Buffer& b) { return b.kind == kind && b.place == place; };
        return std::ranges::find_if(plan.buffers, isIt) - plan.buffers.begin();
      };
      const size_t from = bufferOf(Buffer::Kind::input,
                                   std::ranges::find(form.sources, input) - form.sources.begin());
      const size_t to = bufferOf(Buffer::Kind::result, output);
      if (from == plan.buffers.size() || plan.buffers[from].bytes != plan.buffers[to].bytes)
        return false;
      const size_t lastRead = lastUses(plan)[from];
      for (size_t s = 0; s <= lastRead; ++s) {
        const Places& written = plan.steps[s].outputs;
        const size_t i = std::ranges::find(written, to, &Placed::buffer) - written.begin();
        if (i < written.size())
          return s == lastRead && canWriteTo(plan.steps[s], i, from, backend_);
      }
      return true;
    });
  }

  const Group& group_;
  Cut cut_;
  const Backend& backend_;
  Region region_;
  std::vector<Values> known_;  ///< the results of each form
  Slabs slabs_;
};

}  // namespace

Slabs planSlabs(const Group& group, const Backend& backend) {
  takenByForce(group.cut->bands > 1 ? Path::bands : Path::slabs);
  return SlabPlanner(group, backend).run();
}

}  // namespace regrad::plan
