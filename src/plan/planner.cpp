#include "plan/planner.hpp"

#include "base/forced_paths.hpp"
#include "plan/fusion.hpp"
#include "plan/loops.hpp"
#include "plan/memory.hpp"
#include "plan/recompute.hpp"
#include "plan/remake.hpp"
#include "plan/slabs.hpp"
#include "plan/views.hpp"

namespace regrad::plan {
namespace {

class Planner {
 public:
  Planner(const Computation& computation, const Backend& backend)
      : computation_(computation), backend_(backend), uses_(computation) {}

  Plan run(Choices choices) {
    std::vector<Group> groups = groupNodes(uses_, backend_, choices.fuse);
    const size_t budget = budgetFor(groups, choices);
    if (choices.fuse && device_.runsSlabs) {
      if (choices.slabs) groups = withSlabs(std::move(groups), computation_);
      if (budget == 0) groups = withActivationsRemade(std::move(groups), uses_, backend_);
    }
    if (budget > 0) {
      const size_t once = groups.size();
      groups = withRecomputation(groups, uses_, backend_, budget);
      if (groups.size() > once) takenByForce(Path::recomputation);
    }
    plan_.steps.reserve(groups.size());
    plan_.buffers.reserve(uses_.nodes().size());
    placed_.reserve(uses_.nodes().size());
    auto group = groups.begin();
    for (; group != groups.end() && !group->updating; ++group) addStep(*group);
    deliverResults();
    plan_.firstUpdateStep = plan_.steps.size();
    for (; group != groups.end(); ++group) addStep(*group);
    deliverUpdates();
    plan_.overlap = computation_.budget == 0 ? device_.overlap : 0;
    if (choices.worksInResults) workInResults(plan_, backend_);
    assignMemory(plan_, backend_);
    return std::move(plan_);
  }

 private:
  /// A forced budget holds three of the largest tensors. The plan of a slab never has one.
  size_t budgetFor(const std::vector<Group>& groups, Choices choices) const {
    if (computation_.budget > 0 || !choices.slabs || !isForced(Path::recomputation))
      return computation_.budget;
    size_t largest = 0;
    for (const Group& group : groups) largest = std::max(largest, bytesOf(group.outputs[0]));
    return 3 * largest;
  }

  Placed inNewBuffer(Value value, Buffer buffer = {}) {
    buffer.bytes = bytesOf(value);
    plan_.buffers.push_back(buffer);
    return {value, plan_.buffers.size() - 1, denseLayout(value)};
  }

  Placed addCopy(const Placed& from, const Placed& to) {
    plan_.steps.push_back({Step::Kind::copy, {}, {from}, {to}});
    return to;
  }

  /// Where a value lies, until the next call. That of a view is worked out on first use, from its
  /// input's.
  const Placed& locate(Value value) {
    if (const std::optional<uint32_t> known = placeOf_.of(value)) return placed_[*known];
    Values unplaced;
    for (Value at = value; !placeOf_.of(at); at = at.operand(0)) {
      unplaced.push_back(at);
      if (!isView(at.node())) break;
    }
    for (auto at = unplaced.rbegin(); at != unplaced.rend(); ++at) remember(place(*at));
    return placed_[placeOf_.of(value).value()];
  }

  void remember(Placed at) {
    placeOf_[at.value] = placed_.size();
    placed_.push_back(std::move(at));
  }

  Placed place(Value value) {
    const Node& node = value.node();
    if (node.is(kConstant)) {
      return inNewBuffer(value,
                         {.kind = Buffer::Kind::constant, .constant = value.constant()->data()});
    }
    if (node.is(kInput)) {
      plan_.inputs.push_back(InputKey::of(node));
      return inNewBuffer(value, {.kind = Buffer::Kind::input, .place = plan_.inputs.size() - 1});
    }
    require(isView(node), "the planner reached {} before computing it", node.op().name);
    const Placed& from = locate(node.input(0));
    if (!node.is(ops::kReshape)) return {value, from.buffer, ops::viewLayout(node, from.layout)};
    if (!isDense(from.value.sizes(), from.layout.strides)) {
      if (const std::optional<Ints> strides =
              reshapedStrides(from.value.sizes(), from.layout.strides, value.sizes())) {
        return {value, from.buffer, {from.layout.offset, *strides}};
      }
    }
    return denseAt(value, locateDense(from.value));
  }

  static Placed denseAt(Value value, const Placed& start) {
    Placed at{value, start.buffer, denseLayout(value)};
    at.layout.offset = start.layout.offset;
    return at;
  }

  /// Copies a value that is not dense, once for all who need that.
  Placed locateDense(Value value) {
    const Placed& at = locate(value);
    if (isDense(value.sizes(), at.layout.strides)) return denseAt(value, at);
    std::optional<uint32_t>& copy = copyOf_[value];
    if (!copy) copy = addCopy(at, inNewBuffer(value)).buffer;
    return {value, *copy, denseLayout(value)};
  }

  /// A result that is only read transposed is written that way, if its kernel can.
  ops::Layout outputLayout(Value value) const {
    const auto users = uses_.usersOf(value);
    if (users.size() == 1 && users[0]->is(ops::kTranspose) && !uses_.isKept(value) &&
        value.index() == 0) {
      ops::Layout layout = denseLayout(users[0]->output());
      layout.strides = permuted(layout.strides, inverse(users[0]->ints("perm")));
      if (backend_.writes(value.node(), layout)) return layout;
    }
    return denseLayout(value);
  }

  /// For a value that is about to be computed again, in other memory.
  void forgetViewsOf(Value value) {
    copyOf_[value].reset();
    for (const Node* user : uses_.usersOf(value)) {
      if (device_.usesViews && isView(*user) && std::exchange(placeOf_[user->output()], {}))
        forgetViewsOf(user->output());
    }
  }

  /// The plans of slabs hold the constants that they read whole, and need no copy of them.
  static bool isUnread(const Step& step, size_t input) {
    return std::ranges::none_of(step.slabs->forms, [&](const Slabs::Form& form) {
      return std::ranges::count(form.sources, input) > 0;
    });
  }

  void addStep(const Group& group) {
    Step step{group.fused ? Step::Kind::fused : Step::Kind::node, group.nodes,
              Places(plan_.lists.get()), Places(plan_.lists.get())};
    if (group.cut) {
      step.kind = Step::Kind::slabs;
      step.slabs = std::make_shared<const Slabs>(planSlabs(group, backend_));
    }
    const bool isNode = step.kind == Step::Kind::node;
    step.inputs.reserve(group.inputs.size());
    step.outputs.reserve(group.outputs.size());
    for (const Value input : group.inputs) {
      const Placed& at = locate(input);
      const Node& node = *group.nodes[0];
      const size_t i = step.inputs.size();
      const bool asItIs =
          group.fused || (group.cut && isUnread(step, i)) ||
          (isNode && i < node.inputs().size() && backend_.reads(node, i, at.layout));
      step.inputs.push_back(asItIs ? at : locateDense(input));
    }
    for (const Value output : group.outputs) {
      if (placeOf_.of(output)) forgetViewsOf(output);
      Placed at = inNewBuffer(output);
      if (isNode) at.layout = outputLayout(output);
      at.used = uses_.isKept(output) || !uses_.usersOf(output).empty();
      if (group.updating) writers_[at.buffer] = {plan_.steps.size(), step.outputs.size()};
      step.outputs.push_back(at);
      remember(std::move(at));
    }
    plan_.steps.push_back(std::move(step));
  }

  /// Whether `at` is all of an arena buffer, in order, so that the buffer can be put elsewhere.
  bool isMovable(const Placed& at) const {
    const Buffer& buffer = plan_.buffers[at.buffer];
    return buffer.kind == Buffer::Kind::arena && buffer.bytes == bytesOf(at.value) &&
           isDense(at.value.sizes(), at.layout.strides);
  }

  void deliverResults() {
    for (size_t i = 0; i < computation_.results.size(); ++i) {
      const Placed at = locate(computation_.results[i]);
      const Buffer result{Buffer::Kind::result, bytesOf(at.value), i};
      if (isMovable(at)) {
        plan_.buffers[at.buffer] = result;
      } else {
        addCopy(at, inNewBuffer(at.value, result));
      }
    }
  }

  /// A next value is computed straight into its input if nothing reads that afterwards. The others
  /// are copied there at the very end.
  void deliverUpdates() {
    if (computation_.updates.empty()) return;
    std::vector<std::pair<Placed, Placed>> moves;
    for (const auto& [input, next] : computation_.updates) {
      Placed from = locate(next);
      if (plan_.buffers[from.buffer].kind == Buffer::Kind::input)
        from = addCopy(from, inNewBuffer(next));
      moves.emplace_back(from, locate(input));
    }
    const std::vector<size_t> last = lastUses(plan_);
    for (const auto& [from, to] : moves) {
      const auto writer = writers_.find(from.buffer);
      if (isMovable(from) && writer != writers_.end()) {
        const auto [step, output] = writer->second;
        if (last[to.buffer] <= step && canWriteTo(plan_.steps[step], output, to.buffer, backend_)) {
          plan_.buffers[from.buffer] = plan_.buffers[to.buffer];
          continue;
        }
      }
      addCopy(from, to);
    }
  }

  const Computation& computation_;
  const Backend& backend_;
  const Capabilities device_ = backend_.capabilities();
  const Uses uses_;
  Plan plan_;
  std::vector<Placed> placed_;
  ValueMap<std::optional<uint32_t>> placeOf_;  ///< among those
  ValueMap<std::optional<uint32_t>> copyOf_;   ///< the buffer
  /// For each buffer that an updating step writes, that step and its output.
  std::unordered_map<size_t, std::pair<size_t, size_t>> writers_;
};

}  // namespace

Plan makePlan(const Computation& computation, const Backend& backend, Choices choices) {
  const ForcedPaths::Scope forced(dynamic_cast<const ForcedPaths*>(&backend));
  if (computation.budget > 0) return Planner(withLoopsInPieces(computation), backend).run(choices);
  return Planner(computation, backend).run(choices);
}

}  // namespace regrad::plan
