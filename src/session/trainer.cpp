#include "session/trainer.hpp"

#include <cstring>

#include "onnx/weights.hpp"
#include "regrad/data.hpp"
#include "session/loss_choice.hpp"
#include "train/precision.hpp"

namespace regrad::session {
namespace {

std::vector<Variable> variablesOf(const onnx::File& file, const std::vector<std::string>& names) {
  std::vector<Variable> variables;
  variables.reserve(names.size());
  for (const std::string& name : names) variables.emplace_back(name, file.initializer(name));
  return variables;
}

bool hasFloat16(const TrainingOptions& options, const std::vector<Variable>& weights) {
  return train::precisionNamed(options.precision) == DType::float16 ||
         std::ranges::count(weights, DType::float16, &Variable::dtype) > 0;
}

/// Takes Trainer::kFinite out of `results`. Returns the position of its first false flag.
std::optional<size_t> takeFault(Tensors& results) {
  const auto flags = results.extract(Trainer::kFinite);
  if (!flags) return std::nullopt;
  const std::span<const bool> finite = flags.mapped().values<bool>();
  const auto fault = std::ranges::find(finite, false);
  return fault != finite.end() ? std::optional<size_t>(fault - finite.begin()) : std::nullopt;
}

}  // namespace

Trainer::Programs::Programs(Trainer& trainer, const Loss& chosen)
    : loss(onLogits(chosen, trainer.file, trainer.engine)),
      stepper(trainer.engine, trainer.feedRules(&loss, true, false),
              [&trainer](BuildContext& c) { return trainer.buildStep(c, false); }),
      fitter(trainer.engine, trainer.feedRules(&loss, true, true),
             [&trainer](BuildContext& c) { return trainer.buildStep(c, true); }),
      differentiator(trainer.engine, trainer.feedRules(&loss, true, false),
                     [&trainer](BuildContext& c) { return trainer.buildGradients(c); }),
      evaluator(trainer.engine, trainer.feedRules(&loss, true, true),
                [&trainer](BuildContext& c) { return trainer.buildEvaluation(c); }) {}

Trainer::Trainer(const Model& source, const TrainingOptions& settings)
    : options(settings),
      engine(options.device, options.threads, options.patterns),
      model(source, options, engine),
      file(model.file()),
      statistics(variablesOf(file, onnx::runningStatistics(file))),
      weights(initialWeights()),
      updater(engine, file, weights, options),
      lossScale(engine, hasFloat16(options, weights)),
      seed(options.seed) {
  require(options.accumulate >= 1, "accumulate must be at least 1, not {}", options.accumulate);
  engine.memoryLimit = options.memory_limit;
  engine.profiling = options.profile;
  if (options.accumulate > 1) {
    accumulator.emplace(engine, weights, updater, std::max<size_t>(options.loss.terms().size(), 1));
  }
  for (const Variable& statistic : statistics) {
    engine.state[statistic.key()] = statistic.toKept(file.initializer(statistic.name));
  }
  if (!options.loss.terms().empty()) programs_.emplace(*this, options.loss);
  for (const std::string& anchor : options.anchors) {
    requireTensor(file, gradientAnchor(anchor).value_or(anchor), "an anchor");
  }
  for (const std::string& warning : onnx::weightWarnings(file)) engine.warn(warning);
}

std::vector<Variable> Trainer::initialWeights() {
  std::vector<Variable> variables = variablesOf(file, model.weights());
  chooseWeightOrders(variables);
  for (const Variable& weight : variables) {
    engine.state[weight.key()] = weight.toKept(file.initializer(weight.name));
    file.findInitializer(weight.name)->release();
  }
  return variables;
}

/// Lowers the model once to see how it uses its weights, which also shows any invalid node early.
void Trainer::chooseWeightOrders(std::vector<Variable>& variables) {
  const std::optional<Signature> signature = feedRulesOf(file).declared();
  if (!signature) return;
  Graph graph;
  RuleCounts counts;
  const BuildContext context{graph, counts, engine, signature->addTo(graph)};
  onnx::LowerOptions lowering{.mode = onnx::Mode::training};
  Values values;
  for (const Variable& weight : variables) {
    values.push_back(graph.input(weight.key(), {weight.dtype, shapeOf(weight.shape)}));
    lowering.bindings[weight.name] = values.back();
  }
  try {
    const LoweredModel lowered(file, context, lowering);
    Values read = lowered.outputs().computation.results;
    for (const Loss::Term& term : options.loss.terms()) {
      requireTensor(file, term.tensor, "the loss");
      read.push_back(lowered.tensor(term.tensor));
    }
    chooseOrders(variables, values, read);
  } catch (const NeedsFeed&) {  // NOLINT(bugprone-empty-catch): the file's order serves too
  }
}

FeedRules Trainer::feedRules(const train::LossBuilder* loss, bool needsTargets,
                             bool anyBatch) const {
  FeedRules rules = feedRulesOf(file);
  std::erase_if(rules.optional, [&](const TensorInfo& info) {
    return std::ranges::count(weights, info.name, &Variable::name) +
               std::ranges::count(statistics, info.name, &Variable::name) >
           0;
  });
  rules.anyBatch = anyBatch;
  if (loss == nullptr) return rules;
  // A target may be a tensor of the model, as an autoencoder's is its input.
  const std::vector<std::string> own = file.tensorNames();
  for (const std::string& name : loss->targets()) {
    if (std::ranges::count(own, name) > 0) continue;
    (needsTargets ? rules.targets : rules.ignored).push_back(name);
  }
  for (const std::string& name : loss->optionalTargets()) {
    if (std::ranges::count(own, name) == 0)
      rules.optional.push_back({name, DType::int64, {Axis()}});
  }
  return rules;
}

Trainer::Programs& Trainer::programsFor(const Feed& batch) {
  if (!programs_) {
    programs_.emplace(*this, lossFor(batch, file, engine));
    runner_.reset();
  }
  setRandomKey();
  return *programs_;
}

Metrics Trainer::summarize(std::span<const double> tally) const {
  require(programs_.has_value(), "the session has no loss, and no data to choose one from");
  return programs_->loss.summarize(tally);
}

// Each step between two updates draws from a seed of its own.
void Trainer::setRandomKey() {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  engine.randomKey()[0] = static_cast<int64_t>(seed + kGoldenRatio * pending);
}

/// Runs again with a smaller loss scale for as long as that may cure a gradient, so that no batch
/// is lost to an overflow.
Tensors Trainer::computeFinite(Program& program, const Feed& feed) {
  const float before = lossScale.get();
  for (;;) {
    Tensors results = program.compute(feed);
    const std::optional<size_t> fault = takeFault(results);
    if (!fault) return results;
    if (fault > 0 && lossScale.shrink()) continue;
    lossScale.set(before);
    fail(
        "{} is not finite, so nothing was changed; look for NaN or infinity in the feed, or lower "
        "the learning rate",
        fault == 0 ? "the loss" : "the gradient for '" + weights[*fault - 1].name + "'");
  }
}

Tensors Trainer::step(Program& program, const Feed& feed) {
  const bool updates = pending + 1 >= options.accumulate;
  if (updates) updater.setRates();
  const float scale = lossScale.get();
  Tensors results = computeFinite(program, feed);
  engine.update();
  lossScale.noteStep(scale);
  ++pending;
  if (updates) endUpdate();
  return results;
}

void Trainer::flush() {
  if (pending == 0) return;
  updater.setRates();
  endUpdate();
}

void Trainer::endUpdate() {
  if (accumulator) accumulator->settle();
  pending = 0;
  ++engine.randomKey()[1];
}

Tensors Trainer::gradients(const Feed& feed) {
  const float scale = lossScale.get();
  Tensors results = computeFinite(programsFor(feed).differentiator, feed);
  lossScale.set(scale);
  return results;
}

void Trainer::applyGradients(const Feed& gradients) {
  require(!gradients.empty(), "apply_gradients is given no gradient");
  Feed feed = gradients;
  std::vector<Tensor> converted;
  for (auto& [name, gradient] : feed) {
    const DType dtype = weightLike(name, gradient).keptType();
    if (isFloat(gradient.dtype()) && gradient.dtype() != dtype) {
      gradient = converted.emplace_back(convert(gradient, dtype));
    }
  }
  if (!applier_) {
    FeedRules rules;
    for (const Variable& weight : weights) {
      rules.optional.push_back(
          {weight.name, weight.keptType(), {weight.shape.begin(), weight.shape.end()}});
    }
    applier_.emplace(engine, rules, [this](BuildContext& c) { return buildApplication(c); });
  }
  updater.setRates();
  Tensors results = applier_->compute(feed);
  if (const std::optional<size_t> fault = takeFault(results)) {
    fail("the gradient for '{}' is not finite, so nothing was changed", weights[*fault - 1].name);
  }
  engine.update();
  ++engine.randomKey()[1];
}

Tensors Trainer::run(const Feed& feed) {
  if (!runner_) {
    runner_.emplace(engine, feedRules(loss(), false, false),
                    [this](BuildContext& c) { return buildInference(c); });
  }
  setRandomKey();
  return runner_->compute(feed);
}

Tensors Trainer::read(const std::vector<Variable>& variables, const std::string& slot) const {
  Tensors tensors;
  for (const Variable& variable : variables) {
    tensors[variable.name] = variable.toFiled(engine.state.at(variable.key(slot)));
  }
  return tensors;
}

const Variable& Trainer::weightLike(const std::string& name, const TensorView& tensor) const {
  const auto weight = std::ranges::find(weights, name, &Variable::name);
  if (weight == weights.end()) {
    fail("'{}' is not a trained weight{}", name, didYouMean(name, namesOf(weights)));
  }
  if (!isFloat(tensor.dtype()) || tensor.shape() != weight->shape) {
    fail("the weight '{}' is {}{}, but {}{} is given", name, dtype_name(weight->dtype),
         toString(weight->shape), dtype_name(tensor.dtype()), toString(tensor.shape()));
  }
  return *weight;
}

void Trainer::setWeights(const Feed& given) {
  std::vector<std::pair<const Variable*, Tensor>> replacements;
  for (const auto& [name, tensor] : given) {
    const Variable& weight = weightLike(name, tensor);
    require(tensor.dtype() == weight.dtype || tensor.dtype() == weight.keptType(),
            "the weight '{}' is {}, but {} is given", name, dtype_name(weight.dtype),
            dtype_name(tensor.dtype()));
    replacements.emplace_back(&weight, weight.toKept(tensor));
  }
  for (const auto& [weight, kept] : replacements) {
    overwrite(weight->key(), kept);
    if (options.average) overwrite(weight->key(Updater::kAverage), kept);
  }
}

void Trainer::overwrite(const std::string& key, const TensorView& kept) {
  if (kept.size() > 0) std::memcpy(engine.state.at(key).mutable_data(), kept.data(), kept.nbytes());
}

}  // namespace regrad::session
