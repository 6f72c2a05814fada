#include "session/program.hpp"

namespace regrad::session {
namespace {

// Plans share the weights and the arena, so each holds little more than its graph.
constexpr size_t kMostPlans = 64;

Ints measure(const Shape& shape, const std::vector<std::pair<Value, Tensor>>& known) {
  Graph scratch;
  Rewriter rewriter(scratch);
  for (const auto& [value, tensor] : known) rewriter.substitute(value, scratch.constant(tensor));
  Ints sizes;
  for (const Dim dim : shape) {
    sizes.push_back(dim.isStatic() ? dim.get()
                                   : requireConstant(rewriter(dim.value())).item<int64_t>());
  }
  return sizes;
}

}  // namespace

Value BuildContext::state(const std::string& name) const {
  const Tensor& tensor = engine.state.at(name);
  return graph.input(name, {tensor.dtype(), shapeOf(tensor.shape())});
}

void Program::prepare() {
  try {
    if (const std::optional<Signature> signature = rules_.declared()) prepared(*signature, {});
  } catch (const NeedsFeed&) {  // NOLINT(bugprone-empty-catch): the first feed meets it again
  }
}

Tensors Program::compute(const Feed& feed) {
  const std::shared_ptr<CompiledPlan> plan = planFor(feed);
  for (const auto& [slot, name] : plan->fedInputs) plan->inputs[slot] = feed.at(name).data();
  std::vector<Tensor> results;
  results_.clear();
  for (const Value result : plan->computation.results) {
    results_.push_back(results.emplace_back(result.dtype(), result.sizes()).mutable_data());
  }
  engine_.lastPlan = plan;
  plan->executable->compute(plan->inputs, results_);
  Tensors named;
  for (size_t i = 0; i < results.size(); ++i) named.emplace(plan->names[i], std::move(results[i]));
  return named;
}

std::shared_ptr<CompiledPlan> Program::planFor(const Feed& feed) {
  writeKey(feed);
  auto found = plans_.find(key_);
  if (found == plans_.end()) {
    std::shared_ptr<CompiledPlan> plan = compile(feed);
    if (plans_.size() >= kMostPlans) {
      plans_.erase(std::ranges::min_element(
          plans_, {}, [](const auto& entry) { return entry.second.lastUse; }));
    }
    writeKey(feed);  // compiling may have found more deciding inputs
    found = plans_.insert_or_assign(key_, Cached{std::move(plan)}).first;
  }
  found->second.lastUse = ++clock_;
  return found->second.plan;
}

void Program::writeKey(const Feed& feed) {
  const auto write = [&](const void* data, size_t bytes) {
    key_.append(reinterpret_cast<const char*>(&bytes), sizeof bytes);
    if (bytes > 0) key_.append(static_cast<const char*>(data), bytes);
  };
  key_.clear();
  for (const auto& [name, tensor] : feed) {
    write(name.data(), name.size());
    key_ += static_cast<char>(tensor.dtype());
    write(tensor.shape().data(), tensor.shape().size() * sizeof(int64_t));
    write(tensor.data(), deciding_.contains(name) ? tensor.nbytes() : 0);
  }
}

std::shared_ptr<CompiledPlan> Program::compile(const Feed& feed) {
  const Signature general = rules_.signatureOf(feed);
  while (true) {
    Signature signature = general;
    if (buildsForEachFeed_) {
      for (auto& [name, input] : signature.inputs) {
        input.shape.assign(feed.at(name).shape().begin(), feed.at(name).shape().end());
      }
    }
    std::shared_ptr<Prepared> built;
    try {
      built = prepared(signature, feed);
      return specialize(*built, signature, feed);
    } catch (const NeedsFeed& need) {
      learn(need, feed, built == nullptr);
    }
  }
}

/// Takes more of the feed as given from now on. Throws if there is no more to take.
void Program::learn(const NeedsFeed& need, const Feed& feed, bool whileBuilding) {
  bool learnt = whileBuilding && !std::exchange(buildsForEachFeed_, true);
  for (const std::string& input : need.inputs)
    learnt |= feed.contains(input) && deciding_.insert(input).second;
  require(learnt,
          "a shape depends on {}, which training changes or which is random; that is not supported",
          quotedList(need.inputs));
}

std::shared_ptr<Program::Prepared> Program::prepared(const Signature& signature, const Feed& feed) {
  if (!buildsForEachFeed_ && prepared_.contains(signature)) return prepared_.at(signature);
  auto built = std::make_shared<Prepared>();
  BuildContext context{built->graph, built->counts, engine_, signature.addTo(built->graph)};
  context.measure = [&](const Shape& shape) {
    return measure(shape, signature.sizesIn(feed, built->graph));
  };
  for (auto& [name, value] : context.feed) {
    if (buildsForEachFeed_ && deciding_.contains(name))
      value = built->graph.constant(Tensor::copy_of(feed.at(name)));
  }
  const Recipe recipe = builder_(context);
  std::vector<std::string> warnings;
  built->names = recipe.names;
  built->computation = engine_.pipeline.prepare(recipe.computation, built->counts, warnings);
  for (const std::string& warning : warnings) engine_.warn(warning);
  if (!buildsForEachFeed_) prepared_[signature] = built;
  return built;
}

std::shared_ptr<CompiledPlan> Program::specialize(Prepared& prepared, const Signature& signature,
                                                  const Feed& feed) {
  std::vector<std::pair<Value, Tensor>> known = signature.sizesIn(feed, prepared.graph);
  for (const auto& [name, input] : signature.addTo(prepared.graph)) {
    if (deciding_.contains(name)) known.emplace_back(input, Tensor::copy_of(feed.at(name)));
  }
  auto compiled = std::make_shared<CompiledPlan>();
  compiled->names = prepared.names;
  compiled->counts = prepared.counts;
  compiled->computation =
      engine_.pipeline.specialize(prepared.computation, known, compiled->graph, compiled->counts);
  const plan::Plan plan = engine_.pipeline.plan(compiled->computation, compiled->counts);
  compiled->executable = engine_.backend->load(plan);
  for (const std::string& name : plan.inputs) {
    const bool fed = signature.inputs.contains(name);
    if (fed) compiled->fedInputs.emplace_back(compiled->inputs.size(), name);
    compiled->inputs.push_back(fed ? nullptr : engine_.state.at(name).data());
  }
  return compiled;
}

}  // namespace regrad::session
