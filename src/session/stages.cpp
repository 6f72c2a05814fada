#include "session/stages.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/memory.hpp"
#include "ir/verify.hpp"
#include "ops/host.hpp"
#include "plan/views.hpp"
#include "session/signature.hpp"

namespace regrad::session {
namespace {

// Plans share the weights and the arena, so each holds little more than its graph.
constexpr size_t kMostPlans = 64;

bool isFromData(Dim dim) {
  return !dim.isStatic() && dim.value().node().source() == Node::Source::data;
}

bool isFromHost(Value value) { return value.is(ops::kHostCall) || value.is(ops::kHostResult); }

/// What each stage but the last must deliver before the next can be planned.
struct Cut {
  Values sizes;
  std::vector<const Node*> calls;
};

std::vector<Cut> findCuts(const Values& values) {
  std::vector<Cut> cuts;
  const auto after = [&](size_t stage) -> Cut& {
    cuts.resize(std::max(cuts.size(), stage + 1));
    return cuts[stage];
  };
  std::unordered_map<const Node*, size_t> earliest;  // the first stage that can use its results
  std::unordered_set<Value> sizes;
  const auto isFixed = [](const Node& node) { return node.source() != Node::Source::data; };
  for (const Node* node : nodesBehind(values, isFixed)) {
    size_t stage = 0;
    for (const Value input : node->inputs()) stage = std::max(stage, earliest[&input.node()]);
    for (const Dim dim : node->dims()) {
      if (!isFromData(dim)) continue;
      const Value size = dim.value();
      const size_t made = earliest[&size.node()];
      stage = std::max(stage, isFromHost(size) ? made : made + 1);
      if (sizes.insert(size).second)
        after(isFromHost(size) ? made - 1 : made).sizes.push_back(size);
    }
    if (node->is(ops::kHostCall)) after(stage++).calls.push_back(node);
    earliest[node] = stage;
  }
  return cuts;
}

const Tensor& lookUp(const std::unordered_map<Value, Tensor>& known, Value value) {
  return known.at(value.is(ops::kHostResult) ? value.operand(0) : value);
}

/// Makes the executable, and gives the names of its inputs. Gaps, copies and the kernels' scratch
/// show only then, so a plan that passes the limit is tried again with a smaller budget.
std::vector<std::string> loadWithinLimit(Engine& engine, CompiledPlan& compiled) {
  const size_t limit = engine.memoryLimit.value_or(SIZE_MAX);
  const RuleCounts counts = compiled.counts;
  size_t& budget = compiled.computation.budget;
  for (size_t least = SIZE_MAX;;) {
    compiled.counts = counts;
    const plan::Plan plan = engine.pipeline.plan(compiled.computation, compiled.counts);
    compiled.executable = engine.backend->load(plan);
    const size_t bytes = compiled.executable->arenaBytes();
    if (engine.profiling) compiled.profile.emplace(plan, *compiled.executable);
    if (bytes <= limit) return plan.inputs;
    least = std::min(least, bytes);
    budget =
        budget == 0 ? limit : budget - std::clamp((bytes - limit) / 2, budget / 50, budget / 5);
    require(
        budget > limit / 3 && budget >= kAlignment,
        "memory_limit is {} bytes, but the least that this feed was made to fit in is {}; raise "
        "the limit, or use smaller batches and accumulate",
        limit, least);
  }
}

/// Whether result `i` is the user's own, and an array that DLPack describes. A loss or any other
/// scalar is wanted on the host, and so are the leaves of a container, which share a name.
bool mayStayOnGpu(const CompiledPlan& plan, size_t i) {
  const Value result = plan.computation.results[i];
  return i < plan.names.size() && !plan.names[i].starts_with("state:") &&
         std::ranges::count(plan.names, plan.names[i]) == 1 && isComputable(result.dtype()) &&
         result.rank() > 0 && product(result.sizes()) > 0;
}

Tensor tensorIn(plan::DeviceMemory& memory, Value like) {
  const Ints& shape = like.sizes();
  const std::shared_ptr<std::byte> block = memory.allocate(bytesOf(like.dtype(), product(shape)));
  return {TensorView::on_gpu(memory.gpu(), like.dtype(), block.get(), shape), block};
}

void addNew(Values& list, Value value) {
  if (std::ranges::find(list, value) == list.end()) list.push_back(value);
}

}  // namespace

const TensorView& Given::at(const std::string& graphInput) const {
  const std::optional<std::string> fed = nameInFeed(graphInput);
  return fed ? inputs.at(*fed) : made.at(graphInput);
}

Stages::Stages(Engine& engine, const plan::Computation& computation, std::vector<std::string> names,
               RuleCounts counts)
    : engine_(engine), names_(std::move(names)), counts_(std::move(counts)) {
  cut(computation);
}

// A node runs in the first stage that needs it, and later ones are handed its result. Views, and
// what does not depend on data, are instead made again.
void Stages::cut(const plan::Computation& computation) {
  const std::vector<Cut> cuts = findCuts(computation.values());
  stages_.resize(cuts.size() + 1);
  stages_.back().computation = computation;
  std::unordered_map<const Node*, size_t> home;
  std::unordered_set<Value> sizes;
  for (size_t now = 0; now < stages_.size(); ++now) {
    Stage& stage = stages_[now];
    if (now < cuts.size()) {
      stage.calls = cuts[now].calls;
      Values& results = stage.computation.results;
      std::ranges::copy_if(cuts[now].sizes, std::back_inserter(results), std::not_fn(isFromHost));
      for (const Node* call : stage.calls) {
        for (const Value operand : call->inputs()) addNew(results, operand);
      }
    }
    const auto isEarlier = [&](const Node& node) {
      return home.contains(&node) || isFromHost(node.output()) || sizes.contains(node.output());
    };
    const auto read = [&](Value value) {
      if (value.is(kSymbol) || sizes.contains(value)) return addNew(stage.sizes, value);
      if (!isEarlier(value.node())) return;
      addNew(stage.handed, value);
      if (!isFromHost(value)) addNew(stages_[home.at(&value.node())].computation.results, value);
    };
    const Values wanted = stage.computation.values();
    const std::vector<const Node*> nodes = nodesBehind(wanted, isEarlier);
    std::ranges::for_each(wanted, read);
    for (const Node* node : nodes) {
      std::ranges::for_each(node->inputs(), read);
      for (const Dim dim : node->dims()) {
        if (!dim.isStatic()) read(dim.value());
      }
    }
    for (const Node* node : nodes) {
      const bool remade =
          node->source() != Node::Source::data || node->is(kInput) || plan::isView(*node);
      if (!remade) home[node] = now;
    }
    if (now < cuts.size()) sizes.insert(cuts[now].sizes.begin(), cuts[now].sizes.end());
  }
  // A stage has all its results only once the later ones have asked for theirs.
  for (Stage& stage : stages_) {
    ValueMap<bool> isGiven;
    for (const Values* given : {&stage.sizes, &stage.handed}) {
      for (const Value value : *given) isGiven[value.node().output()] = true;
    }
    stage.nodes = nodesBehind(stage.computation.values(),
                              [&](const Node& node) { return isGiven.of(node.output()); });
  }
}

std::vector<Tensor> Stages::run(const Given& given, bool finish) {
  Known known;
  engine_.lastPlans.clear();
  engine_.pending.clear();
  for (Stage& stage : std::span(stages_).first(stages_.size() - 1)) {
    CompiledPlan& plan = *engine_.lastPlans.emplace_back(planOf(stage, given, known));
    std::vector<Tensor> results = execute(stage, plan, given, known);
    for (size_t i = 0; i < results.size(); ++i) {
      known.emplace(stage.computation.results[i], std::move(results[i]));
    }
    for (const Node* call : stage.calls) {
      std::vector<Tensor> operands;
      for (const Value operand : call->inputs()) operands.push_back(known.at(operand));
      results =
          call->graph().within(call->origin(), [&] { return ops::runHostCall(*call, operands); });
      for (int i = 0; i < std::ssize(results); ++i) known[call->output(i)] = results[i];
    }
  }
  Stage& last = stages_.back();
  CompiledPlan& plan = *engine_.lastPlans.emplace_back(planOf(last, given, known));
  if (!finish) return {};
  std::vector<Tensor> results = execute(last, plan, given, known);
  if (!last.computation.updates.empty()) {
    engine_.pending = results;
    for (const Value value : last.handed) engine_.pending.push_back(lookUp(known, value));
  }
  return results;
}

const std::shared_ptr<CompiledPlan>& Stages::planOf(Stage& stage, const Given& given,
                                                    const Known& known) {
  Ints key;
  for (const Value size : stage.sizes) {
    key.push_back(size.is(kSymbol) ? given.symbols.at(size.node().text("name"))
                                   : known.at(size).item<int64_t>());
  }
  for (const Value value : stage.handed) {
    const Ints& shape = lookUp(known, value).shape();
    key.insert(key.end(), shape.begin(), shape.end());
  }
  auto found = stage.plans.find(key);
  if (found == stage.plans.end()) {
    // Freeing the oldest plan first brings its memory into the cache for the new one.
    if (stage.plans.size() >= kMostPlans) {
      stage.plans.erase(std::ranges::min_element(
          stage.plans, {}, [](const auto& entry) { return entry.second.lastUse; }));
    }
    found = stage.plans.emplace(key, Cached{compile(stage, key, known)}).first;
  }
  found->second.lastUse = ++clock_;
  return found->second.plan;
}

std::shared_ptr<CompiledPlan> Stages::compile(const Stage& stage, const Ints& sizes,
                                              const Known& known) {
  auto compiled = std::make_shared<CompiledPlan>();
  if (&stage == &stages_.back()) std::tie(compiled->names, compiled->counts) = {names_, counts_};
  std::vector<std::pair<Value, Value>> substitutes;
  substitutes.reserve(stage.sizes.size() + stage.handed.size());
  for (size_t i = 0; i < stage.sizes.size(); ++i) {
    substitutes.emplace_back(stage.sizes[i], compiled->graph.scalar(sizes[i]));
  }
  std::map<std::string, size_t> handed;
  for (const Value value : stage.handed) {
    const std::string name = fmt::format("stage:{}", handed.size());
    const Type type{value.dtype(), shapeOf(lookUp(known, value).shape())};
    handed.emplace(name, handed.size());
    substitutes.emplace_back(value, compiled->graph.input(name, type));
  }
  compiled->computation = engine_.pipeline.specialize(stage.computation, stage.nodes, substitutes,
                                                      compiled->graph, compiled->counts);
  if (stage.plans.empty()) verify(compiled->computation.values());
  for (const std::string& name : loadWithinLimit(engine_, *compiled)) {
    const size_t slot = compiled->inputs.size();
    const void*& address = compiled->inputs.emplace_back();
    compiled->residence.inputs.push_back(false);
    if (handed.contains(name)) {
      compiled->handedInputs.emplace_back(slot, handed.at(name));
    } else if (!engine_.state.contains(name)) {
      compiled->fedInputs.emplace_back(slot, name);
    } else if (Store::Mirror* mirror = engine_.state.mirrorOf(name)) {
      address = compiled->mirrors.emplace_back(mirror)->device.get();
      compiled->residence.inputs.back() = true;
    } else {
      address = engine_.state.like(name).data();
    }
  }
  if (const plan::DeviceMemory* memory = engine_.backend->memory()) {
    for (const auto& [input, next] : compiled->computation.updates) {
      compiled->updated.push_back(engine_.state.mirrorOf(input.node().text("name")));
    }
    for (size_t i = 0; i < compiled->computation.results.size(); ++i) {
      compiled->residence.results.push_back(memory->keepsResults() && mayStayOnGpu(*compiled, i));
    }
  }
  return compiled;
}

std::vector<Tensor> Stages::execute(const Stage& stage, CompiledPlan& plan, const Given& given,
                                    const Known& known) const {
  plan::DeviceMemory* memory = engine_.backend->memory();
  plan::Residence& residence = plan.residence;
  residence.isShared = false;
  for (const auto& [slot, name] : plan.fedInputs) {
    const TensorView& input = given.at(name);
    const bool isOnGpu = input.gpu() >= 0;
    if (isOnGpu && (memory == nullptr || memory->gpu() != input.gpu())) {
      fail("'{0}' is on GPU {1}, but the session is not; copy it, or use the device 'cuda:{1}'",
           nameInFeed(name).value_or(name), input.gpu());
    }
    plan.inputs[slot] = input.address();
    residence.inputs[slot] = isOnGpu;
    residence.isShared |= isOnGpu;
  }
  for (const auto& [slot, i] : plan.handedInputs) {
    plan.inputs[slot] = lookUp(known, stage.handed[i]).data();
  }
  std::vector<Tensor> results;
  std::vector<void*> places;
  for (const Value result : plan.computation.results) {
    const bool stays = memory != nullptr && residence.results[results.size()];
    results.push_back(stays ? tensorIn(*memory, result) : Tensor(result.dtype(), result.sizes()));
    places.push_back(const_cast<void*>(results.back().address()));
    residence.isShared |= stays;
  }
  for (Store::Mirror* mirror : plan.mirrors) engine_.state.send(*mirror);
  if (memory != nullptr) plan.executable->expect(residence);
  plan.executable->compute(plan.inputs, places);
  for (Tensor& result : results) {
    // Moved strings still point into the inputs.
    if (result.dtype() == DType::string) result = Tensor::copy_of(result);
  }
  return results;
}

}  // namespace regrad::session
