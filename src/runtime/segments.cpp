#include "runtime/segments.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/memory.hpp"
#include "base/recycled_view.hpp"
#include "ir/verify.hpp"
#include "ops/host.hpp"
#include "ops/scan_pruning.hpp"
#include "plan/views.hpp"
#include "runtime/memory_limit.hpp"

namespace regrad {
namespace {

// Plans share the weights and the arena, so each holds little more than its graph.
constexpr size_t kMostPlans = 64;

bool isFromHost(Value value) { return value.is(ops::kHostCall) || value.is(ops::kHostResult); }

/// What each segment but the last must deliver before the next can be planned.
struct Cut {
  Values sizes;
  std::vector<const Node*> calls;
};

/// Adds to `atHand` the sizes that are given, and so need no cut.
std::vector<Cut> findCuts(const Values& values, const std::unordered_set<const Node*>& given,
                          std::unordered_set<Value>& atHand) {
  std::vector<Cut> cuts;
  const auto after = [&](size_t segment) -> Cut& {
    cuts.resize(std::max(cuts.size(), segment + 1));
    return cuts[segment];
  };
  std::unordered_map<const Node*, size_t> earliest;  // the first segment that can use its results
  std::unordered_set<Value> sizes;
  const auto isFixed = [&](const Node& node) {
    return node.source() != Node::Source::data || given.contains(&node);
  };
  for (const Node* node : nodesBehind(values, isFixed)) {
    size_t segment = 0;
    for (const Value input : node->inputs()) segment = std::max(segment, earliest[&input.node()]);
    for (const Dim dim : node->dims()) {
      if (!isFromData(dim)) continue;
      const Value size = dim.value();
      if (given.contains(&size.node())) {
        atHand.insert(size);
        continue;
      }
      const size_t made = earliest[&size.node()];
      segment = std::max(segment, isFromHost(size) ? made : made + 1);
      if (sizes.insert(size).second)
        after(isFromHost(size) ? made - 1 : made).sizes.push_back(size);
    }
    if (node->is(ops::kHostCall)) after(segment++).calls.push_back(node);
    earliest[node] = segment;
  }
  return cuts;
}

/// The result of a host call is known by its handle.
Value knownAs(Value value) { return value.is(ops::kHostResult) ? value.operand(0) : value; }

const Tensor& lookUp(const std::unordered_map<Value, Tensor>& known, Value value) {
  return known.at(knownAs(value));
}

/// Whether result `i` is an array that is kept, or that the user wants there. A loss or any other
/// scalar is wanted on the host, and so are the leaves of a container, which share a name.
bool staysOnGpu(const CompiledPlan& plan, size_t i, const plan::DeviceMemory& memory) {
  const Value result = plan.computation.results[i];
  if (i >= plan.keys.size() || !isComputable(result.dtype()) || result.rank() == 0 ||
      result.count() == 0) {
    return false;
  }
  const ResultKey& key = plan.keys[i];
  return key.isKept ||
         (memory.keepsResults() && !key.isInternal && std::ranges::count(plan.keys, key) == 1);
}

Tensor tensorIn(plan::DeviceMemory& memory, Value like) {
  const Ints& shape = like.sizes();
  const std::shared_ptr<std::byte> block = memory.allocate(bytesOf(like.dtype(), product(shape)));
  return {TensorView::on_gpu(memory.gpu(), like.dtype(), block.get(), shape), block};
}

void placeIn(SpareMemory& spare, Run::Block& block, Value like, Tensor& result) {
  const size_t bytes = bytesOf(like.dtype(), like.count());
  if (!block.memory || block.bytes < bytes) block = {spare.take(bytes), bytes};
  result = {recycledView(result, like.dtype(), block.memory.get(), like.sizes()), block.memory};
}

void addNew(Values& list, Value value) {
  if (std::ranges::find(list, value) == list.end()) list.push_back(value);
}

}  // namespace

const TensorView& Arguments::at(const InputKey& key) const {
  if (key.kind == InputKey::Kind::observed) return observed.at(key.index[0]);
  const TensorView* tensor = &inputs.at(key.name);
  for (const int64_t item : key.index) tensor = &tensor->items()[item];
  return *tensor;
}

Segments::Segments(Runtime& runtime, const plan::Computation& computation,
                   std::vector<ResultKey> keys, RuleCounts counts, Values given)
    : runtime_(runtime),
      keys_(std::move(keys)),
      counts_(std::move(counts)),
      given_(std::move(given)) {
  const Values pruned = ops::withLoopsPruned(computation.values(), given_);
  cut(computation.with(loops_.replace(runtime, pruned, given_)));
}

// A node runs in the first segment that needs it, and later ones are handed its result. Views, and
// what does not depend on data, are instead made again.
void Segments::cut(const plan::Computation& computation) {
  std::unordered_set<const Node*> given;
  for (const Value value : given_) given.insert(&value.node());
  std::unordered_set<Value> sizes;
  const std::vector<Cut> cuts = findCuts(computation.values(), given, sizes);
  segments_.resize(cuts.size() + 1);
  segments_.back().computation = computation;
  std::unordered_map<const Node*, size_t> home;
  for (size_t now = 0; now < segments_.size(); ++now) {
    Segment& segment = segments_[now];
    if (now < cuts.size()) {
      segment.calls = cuts[now].calls;
      Values& results = segment.computation.results;
      std::ranges::copy_if(cuts[now].sizes, std::back_inserter(results), std::not_fn(isFromHost));
      for (const Node* call : segment.calls) {
        for (const Value operand : call->inputs()) addNew(results, operand);
      }
    }
    const auto isEarlier = [&](const Node& node) {
      return home.contains(&node) || given.contains(&node) || isFromHost(node.output()) ||
             sizes.contains(node.output());
    };
    const auto read = [&](Value value) {
      if (value.is(kSymbol) || sizes.contains(value)) return addNew(segment.sizes, value);
      if (!isEarlier(value.node())) return;
      addNew(segment.handed, value);
      if (isFromHost(value) || given.contains(&value.node())) return;
      addNew(segments_[home.at(&value.node())].computation.results, value);
    };
    const Values wanted = segment.computation.values();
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
  // A segment has all its results only once the later ones have asked for theirs.
  for (Segment& segment : segments_) {
    ValueMap<bool> isGiven;
    for (const Values* taken : {&segment.sizes, &segment.handed}) {
      for (const Value value : *taken) isGiven[value.node().output()] = true;
    }
    segment.nodes = nodesBehind(segment.computation.values(),
                                [&](const Node& node) { return isGiven.of(node.output()); });
  }
}

Run Segments::run(const Arguments& arguments, bool finish) {
  Run run;
  runInto(run, arguments, finish);
  return run;
}

void Segments::runInto(Run& run, const Arguments& arguments, bool finish) {
  Known& known = run.handed;
  for (size_t i = 0; i < given_.size(); ++i) known[knownAs(given_[i])] = {arguments.given[i], {}};
  run.plans.clear();
  for (size_t blocks = 0; Segment & segment : segments_) {
    run.plans.push_back(planOf(segment, arguments, known));
    if (&segment == &segments_.back() && !finish) return;
    execute(segment, arguments, run, blocks);
    blocks += segment.computation.results.size();
    for (const Node* call : segment.calls) {
      std::vector<Tensor> operands;
      for (const Value operand : call->inputs()) operands.push_back(known.at(operand));
      const std::vector<Tensor> results =
          call->graph().within(call->origin(), [&] { return ops::runHostCall(*call, operands); });
      for (int i = 0; i < std::ssize(results); ++i) known[call->output(i)] = results[i];
    }
  }
}

const std::shared_ptr<CompiledPlan>& Segments::planOf(Segment& segment, const Arguments& arguments,
                                                      const Known& known) {
  Ints& key = key_;
  key.clear();
  for (const Value size : segment.sizes) {
    key.push_back(size.is(kSymbol) ? arguments.symbols.at(size.node().text("name"))
                                   : lookUp(known, size).item<int64_t>());
  }
  for (const Value value : segment.handed) {
    const Ints& shape = lookUp(known, value).shape();
    key.insert(key.end(), shape.begin(), shape.end());
  }
  auto found = segment.plans.find(key);
  if (found == segment.plans.end()) {
    // Freeing the oldest plan first brings its memory into the cache for the new one.
    if (segment.plans.size() >= kMostPlans) {
      segment.plans.erase(std::ranges::min_element(
          segment.plans, {}, [](const auto& entry) { return entry.second.lastUse; }));
    }
    found = segment.plans.emplace(key, Cached{compile(segment, key, known)}).first;
  }
  found->second.lastUse = ++clock_;
  return found->second.plan;
}

std::shared_ptr<CompiledPlan> Segments::compile(const Segment& segment, const Ints& sizes,
                                                const Known& known) {
  auto compiled = std::make_shared<CompiledPlan>(runtime_.state);
  if (&segment == &segments_.back()) std::tie(compiled->keys, compiled->counts) = {keys_, counts_};
  std::vector<std::pair<Value, Value>> substitutes;
  substitutes.reserve(segment.sizes.size() + segment.handed.size());
  for (size_t i = 0; i < segment.sizes.size(); ++i) {
    substitutes.emplace_back(segment.sizes[i], compiled->graph.scalar(sizes[i]));
  }
  for (int64_t i = 0; const Value value : segment.handed) {
    const Type type{value.dtype(), shapeOf(lookUp(known, value).shape())};
    substitutes.emplace_back(value,
                             compiled->graph.input({InputKey::Kind::handed, "", {i++}}, type));
  }
  compiled->computation = runtime_.compiler.specialize(
      segment.computation, segment.nodes, substitutes, compiled->graph, compiled->counts);
  if (segment.plans.empty()) verify(compiled->computation.values());
  for (const InputKey& key : loadWithinLimit(runtime_, *compiled)) {
    const void*& address = compiled->inputs.emplace_back();
    compiled->residence.inputs.push_back(false);
    if (key.kind != InputKey::Kind::state) {
      compiled->varying.emplace_back(compiled->inputs.size() - 1, key);
    } else if (StateStore::Mirror* mirror = runtime_.state.mirrorOf(key.name)) {
      address = compiled->mirrors.emplace_back(mirror)->device.get();
      compiled->residence.inputs.back() = true;
    } else {
      address = runtime_.state.like(key.name).data();
    }
  }
  if (const plan::DeviceMemory* memory = runtime_.backend->memory()) {
    for (const auto& [input, next] : compiled->computation.updates) {
      compiled->updated.push_back(runtime_.state.mirrorOf(InputKey::of(input.node()).name));
    }
    for (size_t i = 0; i < compiled->computation.results.size(); ++i) {
      compiled->residence.results.push_back(staysOnGpu(*compiled, i, *memory));
    }
  }
  return compiled;
}

void Segments::execute(const Segment& segment, const Arguments& arguments, Run& run,
                       size_t firstBlock) const {
  CompiledPlan& plan = *run.plans.back();
  plan::DeviceMemory* memory = runtime_.backend->memory();
  plan::Residence& residence = plan.residence;
  residence.isShared = false;
  for (const auto& [slot, key] : plan.varying) {
    const TensorView& input = key.kind == InputKey::Kind::handed
                                  ? lookUp(run.handed, segment.handed[key.index[0]])
                                  : arguments.at(key);
    const bool isOnGpu = input.gpu() >= 0;
    if (isOnGpu && (memory == nullptr || memory->gpu() != input.gpu())) {
      fail("'{0}' is on GPU {1}, but the session is not; copy it, or use the device 'cuda:{1}'",
           key.name, input.gpu());
    }
    plan.inputs[slot] = input.address();
    residence.inputs[slot] = isOnGpu;
    residence.isShared |= isOnGpu;
  }
  const Values& results = plan.computation.results;
  const bool isLast = &segment == &segments_.back();
  const auto resultAt = [&](size_t i) -> Tensor& {
    return isLast ? run.leaves[i] : run.handed[segment.computation.results[i]];
  };
  if (isLast) run.leaves.resize(results.size());
  run.blocks.resize(std::max(run.blocks.size(), firstBlock + results.size()));
  plan.results.resize(results.size());
  size_t bytes = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    if (memory != nullptr && residence.results[i]) {
      resultAt(i) = tensorIn(*memory, results[i]);
      residence.isShared = true;
    } else {
      placeIn(runtime_.results, run.blocks[firstBlock + i], results[i], resultAt(i));
      bytes += run.blocks[firstBlock + i].bytes;
    }
    plan.results[i] = const_cast<void*>(resultAt(i).address());
  }
  if (!runtime_.memoryLimit) runtime_.results.mayKeep(bytes);
  for (StateStore::Mirror* mirror : plan.mirrors) runtime_.state.send(*mirror);
  if (memory != nullptr) plan.executable->expect(residence);
  plan.executable->compute(plan.inputs, plan.results);
  for (size_t i = 0; i < results.size(); ++i) {
    // Moved strings still point into the inputs.
    if (results[i].dtype() == DType::string) resultAt(i) = Tensor::copy_of(resultAt(i));
  }
}

}  // namespace regrad
