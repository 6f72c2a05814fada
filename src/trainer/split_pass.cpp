#include "trainer/split_pass.hpp"

#include "model/lowered_model.hpp"
#include "regrad/data.hpp"
#include "runtime/pullback.hpp"
#include "trainer/trainer.hpp"
#include "trainer/training_graphs.hpp"

namespace regrad {
namespace {

PassChoice choiceOf(const TrainingState& state, const ForwardOptions& options) {
  PassChoice choice{&state,
                    options.outputs.value_or(std::vector<std::string>()),
                    {options.input_gradients.begin(), options.input_gradients.end()},
                    {},
                    options.training};
  if (!options.outputs) {
    for (const TensorInfo& info : state.model.file().outputs()) choice.outputs.push_back(info.name);
  }
  for (const std::string& name : options.weight_gradients.value_or(namesOf(state.model.weights())))
    choice.weights.insert(name);
  return choice;
}

void checkChoice(const PassChoice& choice) {
  const TrainingState& state = *choice.state;
  const onnx::File& file = state.model.file();
  require(!choice.isTraining || !state.options.sync_batch_norm || state.world.size() == 1,
          "forward runs on each rank by itself, so it cannot be used with sync_batch_norm");
  require(!choice.outputs.empty(), "outputs must name at least one tensor");
  for (const std::string& name : choice.outputs) requireTensor(file, name, "outputs");
  const std::vector<TensorInfo> inputs = file.inputs();
  for (const std::string& name : choice.inputs) {
    const auto input = std::ranges::find(inputs, name, &TensorInfo::name);
    require(input != inputs.end(), "input_gradients names '{}', which is not an input", name);
    require(input->kind == TensorView::Kind::tensor && isFloat(input->dtype),
            "only floating tensors have gradients, and the input '{}' is not one", name);
  }
  const std::vector<std::string> trained = namesOf(state.model.weights());
  for (const std::string& name : choice.weights) {
    if (std::ranges::count(trained, name) > 0) continue;
    fail("weight_gradients names '{}', which is not a trained weight{}", name,
         didYouMean(name, trained));
  }
}

/// Lets the feed hold any weight or running statistic, as the file has it.
FeedRules withVariables(FeedRules rules, const TrainedModel& model) {
  for (const auto* variables : {&model.weights(), &model.statistics()}) {
    for (const auto& [name, dtype, shape, order] : *variables)
      rules.optional.push_back({name, dtype, {shape.begin(), shape.end()}});
  }
  return rules;
}

Feed withLent(Feed feed, const Feed& lent, const TrainedModel& model) {
  Feed unknown = lent;
  for (const auto* variables : {&model.weights(), &model.statistics()}) {
    for (const Variable& variable : *variables) {
      require(!feed.contains(variable.name), "'{}' is not an input; give it in state",
              variable.name);
      auto entry = unknown.extract(variable.name);
      if (!entry) continue;
      require(entry.mapped().dtype() == variable.like(entry.mapped()).dtype,
              "the weight '{}' is {}, but {} is given", variable.name, dtype_name(variable.dtype),
              dtype_name(entry.mapped().dtype()));
      feed.insert(std::move(entry));
    }
  }
  if (!unknown.empty())
    fail("'{}' in state is no trained weight or running statistic", unknown.begin()->first);
  return feed;
}

/// `gradient`, in the type of the output that it is for.
Tensor gradientFor(const Tensors& outputs, const std::string& name, const TensorView& gradient) {
  const auto found = outputs.find(name);
  if (found == outputs.end()) {
    std::vector<std::string> names;
    for (const auto& [output, tensor] : outputs) names.push_back(output);
    fail("backward is given a gradient for '{}', but the outputs are {}", name, quotedList(names));
  }
  const auto isFloating = [](const TensorView& tensor) {
    return tensor.kind() == TensorView::Kind::tensor && isFloat(tensor.dtype());
  };
  const Tensor& output = found->second;
  require(isFloating(output), "only floating tensors have gradients, and '{}' is not one", name);
  if (!isFloating(gradient) || gradient.shape() != output.shape()) {
    fail("the output '{}' is {}{}, but its gradient is {}{}", name, dtype_name(output.dtype()),
         toString(output.shape()), dtype_name(gradient.dtype()), toString(gradient.shape()));
  }
  return gradient.dtype() == output.dtype() ? Tensor(gradient, nullptr)
                                            : convert(gradient, output.dtype());
}

/// Runs again at a smaller loss scale for as long as a gradient overflows.
Run withinRange(LossScale& scale, FunctionRef<Run()> backward) {
  const float before = scale.get();
  do {
    Run run = backward();
    const auto isFinite = run.internal.find(GradientRun::kFinite);
    if (isFinite != run.internal.end() && !isFinite->second.values<bool>()[0]) continue;
    scale.noteStep(before);
    return run;
  } while (scale.shrink());
  scale.set(before);
  fail(
      "the gradients are not finite at any loss scale; look for NaN or infinity in the outputs "
      "and in their gradients");
}

}  // namespace

OpenPass Trainer::forward(const Feed& feed, const ForwardOptions& options) {
  TrainingState& state = own();
  const PassChoice choice = choiceOf(state, options);
  if (!split_.functions.contains(choice)) {
    checkChoice(choice);
    if (state.options.memory_limit)
      warn("memory_limit does not count the activations that forward keeps for backward");
    split_.functions.try_emplace(
        choice, state.runtime,
        withVariables(feedRulesOf(state.model, loss(), false, false), state.model),
        [choice](TraceContext& context) { return traceForward(choice, context); }, state.mapped);
  }
  const int64_t updates = state.optimizer.updates();
  if (std::exchange(split_.updates, updates) != updates) split_.count = 0;
  setRandomKey(split_.count);
  if (options.seed) state.runtime.randomKey()[0] = static_cast<int64_t>(*options.seed);
  Run run = split_.functions.at(choice).run(withLent(feed, options.state, state.model));
  run.commit();
  ++split_.count;
  lastPlans_ = std::move(run.plans);
  const bool readsOwn = std::ranges::any_of(
      state.model.weights(), [&](const Variable& w) { return !options.state.contains(w.name); });
  return {std::move(run.results),
          std::move(run.internal),
          std::move(run.tape),
          options.state,
          &state,
          readsOwn ? std::optional(state.version()) : std::nullopt};
}

Tensors Trainer::backward(const OpenPass& pass, const Feed& gradients) {
  TrainingState& state = own();
  require(pass.state == &state && (!pass.version || pass.version == state.version()),
          "the weights have changed since this forward pass; call backward before the update, or "
          "run forward again");
  require(pass.tape.pullback != nullptr, "this forward pass was asked for no gradients");
  require(!gradients.empty(), "backward is given no gradient");
  Tensors seeds;
  for (const auto& [name, gradient] : gradients)
    seeds[name] = gradientFor(pass.outputs, name, gradient);
  Run run = withinRange(state.lossScale, [&] {
    return state.mapped.guard([&] {
      return pass.tape.pullback->run(pass.tape, {seeds.begin(), seeds.end()}, pass.lent);
    });
  });
  lastPlans_ = std::move(run.plans);
  return std::move(run.results);
}

}  // namespace regrad
