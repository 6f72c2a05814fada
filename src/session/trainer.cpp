#include "session/trainer.hpp"

#include <cmath>
#include <cstring>

#include "autodiff/reverse.hpp"
#include "onnx/edit.hpp"
#include "onnx/weights.hpp"
#include "ops/ops.hpp"
#include "session/model_access.hpp"
#include "session/selection.hpp"
#include "train/optimizers.hpp"

namespace regrad::session {
namespace {

using onnx::Mode;

constexpr const char* kRate = "state:lr";
/// The result that says whether the loss, and then each weight's gradient, is finite.
constexpr const char* kFinite = "state:finite";

std::vector<Variable> variablesOf(const onnx::File& file, const std::vector<std::string>& names) {
  std::vector<Variable> variables;
  variables.reserve(names.size());
  for (const std::string& name : names) variables.emplace_back(name, file.initializer(name));
  return variables;
}

/// The loss's terms, with each cross-entropy moved back to logits where it was given probabilities.
std::vector<Loss::Term> termsOf(const Loss& loss, const onnx::File& file, Engine& engine) {
  onnx::requireSupported(file);
  std::vector<Loss::Term> terms = loss.terms();
  for (Loss::Term& term : terms) {
    requireTensor(file, term.tensor, "the loss");
    if (!std::holds_alternative<CrossEntropyOptions>(term.options)) continue;
    if (const std::optional<std::string> logits = onnx::logitsBehind(file, term.tensor)) {
      engine.warn(
          fmt::format("'{}' is the result of a Softmax or Sigmoid, and CrossEntropy takes logits, "
                      "so it reads '{}' instead",
                      term.tensor, *logits));
      term.tensor = *logits;
    }
  }
  return terms;
}

/// The tensor that a Grad anchor names.
std::optional<std::string> gradientAnchor(const std::string& anchor) {
  const size_t prefix = Grad("").size() - 1;
  if (anchor.size() <= prefix) return std::nullopt;
  const std::string tensor = anchor.substr(prefix, anchor.size() - prefix - 1);
  return Grad(tensor) == anchor ? std::optional(tensor) : std::nullopt;
}

Values keptValues(const BuildContext& context, const std::vector<Variable>& variables) {
  Values values;
  for (const Variable& variable : variables) values.push_back(context.state(variable.key()));
  return values;
}

}  // namespace

Trainer::Trainer(Model source, const TrainingOptions& settings)
    : model(std::move(source)),
      file(ModelAccess::file(model)),
      options(settings),
      engine(options.device, options.threads, options.patterns),
      loss(termsOf(options.loss, file, engine)),
      weights(variablesOf(file, selectWeights(file, options.train, options.freeze))),
      statistics(variablesOf(file, onnx::runningStatistics(file))),
      shuffler(options.seed),
      stepper(engine, feedRules(true, false),
              [this](BuildContext& c) { return buildStep(c, false); }),
      fitter(engine, feedRules(true, true), [this](BuildContext& c) { return buildStep(c, true); }),
      differentiator(engine, feedRules(true, false),
                     [this](BuildContext& c) { return buildGradients(c); }),
      runner(engine, feedRules(false, false),
             [this](BuildContext& c) { return lower(c, Mode::inference).outputs(); }),
      evaluator(engine, feedRules(true, true),
                [this](BuildContext& c) { return buildEvaluation(c); }) {
  train::validate(options.optimizer);
  for (const std::string& anchor : options.anchors) {
    requireTensor(file, gradientAnchor(anchor).value_or(anchor), "an anchor");
  }
  for (const std::string& warning : onnx::weightWarnings(file)) engine.warn(warning);
  chooseWeightOrders();
  initializeState();
  lr();
}

FeedRules Trainer::feedRules(bool needsTargets, bool anyBatch) const {
  FeedRules rules = feedRulesOf(file);
  std::erase_if(rules.optional, [&](const TensorInfo& info) {
    return std::ranges::count(weights, info.name, &Variable::name) +
               std::ranges::count(statistics, info.name, &Variable::name) >
           0;
  });
  // A target may be a tensor of the model, as an autoencoder's is its input.
  std::vector<std::string> targets = loss.targets();
  std::erase_if(targets, [own = file.tensorNames()](const std::string& name) {
    return std::ranges::count(own, name) > 0;
  });
  (needsTargets ? rules.targets : rules.ignored) = targets;
  rules.anyBatch = anyBatch;
  return rules;
}

/// Lowers the model once to see how it uses its weights, which also shows any invalid node early.
void Trainer::chooseWeightOrders() {
  const std::optional<Signature> signature = feedRulesOf(file).declared();
  if (!signature) return;
  Graph graph;
  RuleCounts counts;
  const BuildContext context{graph, counts, engine, signature->addTo(graph)};
  onnx::LowerOptions lowering{.mode = Mode::training};
  Values values;
  for (const Variable& weight : weights) {
    values.push_back(graph.input(weight.key(), {weight.dtype, shapeOf(weight.shape)}));
    lowering.bindings[weight.name] = values.back();
  }
  try {
    const LoweredModel lowered(file, context, lowering);
    Values read;
    for (const Loss::Term& term : loss.terms()) read.push_back(lowered.tensor(term.tensor));
    chooseOrders(weights, values, read);
  } catch (const NeedsFeed&) {  // NOLINT(bugprone-empty-catch): the file's order serves too
  }
}

void Trainer::initializeState() {
  for (const std::vector<Variable>* variables : {&weights, &statistics}) {
    for (const Variable& variable : *variables) {
      engine.state[variable.key()] = variable.toKept(file.initializer(variable.name));
    }
  }
  for (const std::string& slot : train::slotsOf(options.optimizer)) {
    for (const Variable& weight : weights) {
      const Tensor& kept = engine.state.at(weight.key());
      engine.state[weight.key(slot)] = Tensor::zeros(kept.dtype(), kept.shape());
    }
  }
  engine.state[kRate] = Tensor::zeros(DType::float64, {});
  engine.randomKey()[0] = static_cast<int64_t>(options.seed);
}

LoweredModel Trainer::lower(const BuildContext& context, Mode mode,
                            std::set<std::string> tagged) const {
  onnx::LowerOptions lowering{.mode = mode, .tagged = std::move(tagged)};
  for (const std::vector<Variable>* variables : {&weights, &statistics}) {
    for (const Variable& variable : *variables) {
      lowering.bindings[variable.name] = variable.toFiled(context.state(variable.key()));
    }
  }
  return {file, context, std::move(lowering)};
}

train::LossValues Trainer::buildLoss(const BuildContext& context, const LoweredModel& lowered) {
  return loss.build([&](const std::string& name) { return lowered.tensor(name); }, context.measure);
}

Recipe Trainer::buildStep(const BuildContext& context, bool tallying) {
  const std::vector<std::string> anchors = tallying ? std::vector<std::string>() : options.anchors;
  std::set<std::string> tagged;
  for (const std::string& anchor : anchors) {
    if (const std::optional<std::string> tensor = gradientAnchor(anchor)) tagged.insert(*tensor);
  }
  const LoweredModel lowered = lower(context, Mode::training, tagged);
  const auto [objective, tally] = buildLoss(context, lowered);

  Recipe recipe;
  recipe.add("loss", objective);
  if (tallying) recipe.add(kTally, tally);
  for (const std::string& anchor : anchors) {
    const std::optional<std::string> tensor = gradientAnchor(anchor);
    recipe.add(anchor, context.graph.within(makeOrigin("the anchor " + anchor), [&] {
      return tensor ? ops::gradientOf(objective, {lowered.tensor(*tensor)})[0]
                    : lowered.tensor(anchor);
    }));
  }
  context.graph.within(makeOrigin("the optimizer"),
                       [&] { addUpdates(context, objective, recipe); });
  for (const Variable& statistic : statistics) {
    const auto next = lowered.statistics().find(statistic.name);
    if (next == lowered.statistics().end()) continue;
    recipe.computation.updates.push_back(
        {context.state(statistic.key()), statistic.toKept(next->second)});
  }
  return recipe;
}

void Trainer::addUpdates(const BuildContext& context, Value objective, Recipe& recipe) {
  const Values kept = keptValues(context, weights);
  const Values gradients = ops::gradientOf(objective, kept);
  const std::vector<bool> used = autodiff::influences(objective, kept);
  require(std::ranges::count(used, true) > 0, "the loss depends on none of the weights to train");

  const Value steps = ops::reshape(ops::sliceAxis(context.state(Engine::kRandomKey), 0, 1, 1), {});
  const train::Clock clock{context.state(kRate), ops::cast(steps, DType::float64)};
  Values finite = {ops::reshape(ops::allFinite(objective), {1})};
  std::vector<std::string> idle;
  for (size_t i = 0; i < weights.size(); ++i) {
    finite.push_back(used[i] ? ops::reshape(ops::allFinite(gradients[i]), {1}) : finite[0]);
    if (!used[i]) {
      idle.push_back(weights[i].name);
      continue;
    }
    Values state = {kept[i]};
    for (const std::string& slot : train::slotsOf(options.optimizer))
      state.push_back(context.state(weights[i].key(slot)));
    const Values next = train::update(options.optimizer, clock, state, gradients[i]);
    for (size_t j = 0; j < state.size(); ++j)
      recipe.computation.updates.push_back({state[j], next[j]});
  }
  recipe.add(kFinite, ops::concat(finite, 0));
  if (!idle.empty())
    engine.warn("the loss does not depend on these weights, so they stay as they are: " +
                quotedList(idle));
}

Recipe Trainer::buildGradients(const BuildContext& context) {
  const Value objective = buildLoss(context, lower(context, Mode::training)).loss;
  const Values gradients = ops::gradientOf(objective, keptValues(context, weights));
  Recipe recipe;
  for (size_t i = 0; i < weights.size(); ++i)
    recipe.add(weights[i].name, weights[i].toFiled(gradients[i]));
  return recipe;
}

Recipe Trainer::buildEvaluation(const BuildContext& context) {
  Recipe recipe;
  recipe.add(kTally, buildLoss(context, lower(context, Mode::inference)).tally);
  return recipe;
}

double Trainer::lr() {
  return std::visit([&](const auto& settings) { return checkedRate(settings.lr); },
                    options.optimizer);
}

double Trainer::checkedRate(const LearningRate& schedule) {
  const int64_t steps = engine.randomKey()[1];
  const double rate = schedule(steps);
  require(rate >= 0 && std::isfinite(rate),
          "lr must be a finite number, at least 0, but at step {} it is {}", steps, rate);
  return rate;
}

Tensors Trainer::step(Program& program, const Feed& feed) {
  engine.state.at(kRate).mutable_values<double>()[0] = lr();
  Tensors results = program.compute(feed);
  const Tensor flags = results.extract(kFinite).mapped();
  const std::span<const bool> finite = flags.values<bool>();
  if (const size_t fault = std::ranges::find(finite, false) - finite.begin();
      fault < finite.size()) {
    fail(
        "{}, so the step changed nothing; look for NaN or infinity in the feed, or lower the "
        "learning rate",
        fault == 0 ? fmt::format("the loss is not finite ({})", results.at("loss").item<double>())
                   : fmt::format("the gradient for '{}' is not finite", weights[fault - 1].name));
  }
  engine.update();
  ++engine.randomKey()[1];
  return results;
}

Tensors Trainer::read(const std::vector<Variable>& variables) const {
  Tensors tensors;
  for (const Variable& variable : variables)
    tensors[variable.name] = variable.toFiled(engine.state.at(variable.key()));
  return tensors;
}

void Trainer::setWeights(const Feed& given) {
  std::vector<std::pair<std::string, Tensor>> replacements;
  for (const auto& [name, tensor] : given) {
    const auto weight = std::ranges::find(weights, name, &Variable::name);
    if (weight == weights.end()) {
      std::vector<std::string> names;
      for (const Variable& known : weights) names.push_back(known.name);
      fail("'{}' is not a trained weight{}", name, didYouMean(name, names));
    }
    if (tensor.dtype() != weight->dtype || tensor.shape() != weight->shape) {
      fail("the weight '{}' is {}{}, but {}{} is given", name, dtype_name(weight->dtype),
           toString(weight->shape), dtype_name(tensor.dtype()), toString(tensor.shape()));
    }
    replacements.emplace_back(weight->key(), weight->toKept(tensor));
  }
  for (const auto& [key, kept] : replacements)
    std::memcpy(engine.state.at(key).mutable_data(), kept.data(), kept.nbytes());
}

Model Trainer::tunedModel() const {
  Tensors tensors = read(weights);
  tensors.merge(read(statistics));
  return ModelAccess::wrap(onnx::forInference(file, tensors));
}

}  // namespace regrad::session
