#include "session/trainer.hpp"

#include <cstring>

#include "onnx/weights.hpp"
#include "regrad/data.hpp"
#include "session/batches.hpp"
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

/// Takes Trainer::kUsers off the names that have it.
Tensors underUsersNames(Tensors results) {
  Tensors renamed;
  while (!results.empty()) {
    auto entry = results.extract(results.begin());
    if (entry.key().starts_with(Trainer::kUsers)) entry.key().erase(0, Trainer::kUsers.size());
    renamed.insert(std::move(entry));
  }
  return renamed;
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

Trainer::Trainer(const Model& source, const TrainingOptions& settings, comm::World& ranks)
    : options(settings),
      world(ranks),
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
  if (world.size() > 1) {
    require(!options.shard_optimizer || options.device == "cpu" || options.device == "reference",
            "shard_optimizer works on the CPU alone, not on '{}'", options.device);
    replicas.emplace(world, engine, file, weights, updater, options.shard_optimizer);
  } else {
    for (size_t i = 0; i < weights.size(); ++i) updater.addSlots(i);
  }
  if (options.accumulate > 1) {
    accumulator.emplace(engine, weights, std::max<size_t>(options.loss.terms().size(), 1));
    settler_.emplace(engine, accumulator->rules(),
                     [this](BuildContext& c) { return buildSettlement(c); });
  }
  for (const Variable& statistic : statistics) {
    engine.state[statistic.key()] = statistic.toKept(file.initializer(statistic.name));
  }
  if (!options.loss.terms().empty()) programs_.emplace(*this, options.loss);
  for (const std::string& anchor : options.anchors) {
    requireTensor(file, gradientAnchor(file, anchor).value_or(anchor), "an anchor");
  }
  for (const std::string& warning : onnx::weightWarnings(file)) engine.warn(warning);
}

void Trainer::followFirstRank() {
  if (!replicas) return;
  const auto follow = [&](const std::string& key) {
    comm::broadcast(world, comm::bufferOf(engine.state.at(key)));
  };
  for (const Variable& weight : weights) {
    for (const std::string& slot : updater.wholeSlots()) follow(weight.key(slot));
  }
  for (const Variable& statistic : statistics) follow(statistic.key());
  comm::broadcast(world, std::as_writable_bytes(std::span(&seed, 1)));
}

std::vector<Variable> Trainer::initialWeights() {
  std::vector<Variable> variables = variablesOf(file, model.weights());
  chooseWeightOrders(variables);
  for (const Variable& weight : variables) {
    const Tensor filed = file.initializer(weight.name);
    engine.state[weight.key()] = weight.dtype == weight.keptType()
                                     ? engine.transposed(filed, weight.order)
                                     : weight.toKept(filed);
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

// Each step between two updates, on each rank, draws from a seed of its own.
void Trainer::setRandomKey() {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint64_t batch = pending * world.size() + world.rank();
  engine.randomKey()[0] = static_cast<int64_t>(seed + kGoldenRatio * batch);
}

Outcome Trainer::join(const std::string& call, Replicas::Sums sums,
                      FunctionRef<Outcome()> compute) {
  return replicas ? replicas->join(call, sums, compute) : compute();
}

Outcome Trainer::computeOwn(Choice program, const Feed& feed) {
  if (replicas && isEmpty(feed)) return {};
  const auto compute = [&] { return (programsFor(feed).*program).compute(feed); };
  Outcome own{provenance.mapped().guard(compute), std::max<int64_t>(rowsOf(feed), 1)};
  own.fault = takeFault(own.results);
  if (replicas) own.loss = train::nameOf(loss()->terms()[0]);
  return own;
}

/// Runs again with a smaller loss scale for as long as that may cure a gradient, so that no batch
/// is lost to an overflow.
Outcome Trainer::computeFinite(Choice program, const Feed& feed) {
  using enum Replicas::Sums;
  const bool isStep = program != &Programs::differentiator;
  const Replicas::Sums sums = !isStep ? toRead : accumulator ? none : forUpdate;
  const float before = lossScale.get();
  try {
    for (;;) {
      std::optional<size_t> ownFault;
      Outcome outcome = join(isStep ? "step" : "gradients", sums, [&] {
        if (isStep && pending + 1 >= options.accumulate) updater.setRates();
        Outcome own = computeOwn(program, feed);
        ownFault = own.fault;
        return own;
      });
      if (!outcome.fault) return outcome;
      const size_t fault = *outcome.fault;
      const bool isForward =
          fault == 0 || (fault > weights.size() &&
                         !gradientAnchor(file, options.anchors[fault - weights.size() - 1]));
      if (isForward || !lossScale.shrink()) failNotFinite(program, feed, ownFault);
    }
  } catch (...) {
    lossScale.set(before);
    throw;
  }
}

// Synchronised statistics carry a NaN to all ranks. The one where it arose has the most to say.
void Trainer::failNotFinite(Choice program, const Feed& feed, std::optional<size_t> fault) {
  const comm::Ballots causes = comm::vote(world, "step", [&] {
    if (!fault) return comm::Ballot();
    if (*fault > weights.size()) {
      return comm::Ballot{fmt::format(
          "the anchor '{}' is not finite in float16, so nothing was changed; bfloat16 and float32 "
          "have a wider range",
          options.anchors[*fault - weights.size() - 1])};
    }
    return comm::Ballot{fmt::format(
        "{} is not finite, so nothing was changed{}; look for NaN or infinity in the feed, or "
        "lower the learning rate",
        fault == 0 ? "the loss" : "the gradient for '" + weights[*fault - 1].name + "'",
        ((*programs_).*program).whereNotFinite(feed))};
  });
  const auto cause =
      std::ranges::max_element(causes, {}, [](const comm::Ballot& b) { return b.text.size(); });
  fail("{}{}", replicas ? fmt::format("rank {}: ", cause - causes.begin()) : "", cause->text);
}

Outcome Trainer::step(Choice program, const Feed& feed) {
  const float scale = lossScale.get();
  Outcome outcome = computeFinite(program, feed);
  if (!replicas || !isEmpty(feed)) engine.update();
  if (replicas) {
    replicas->average(statistics);
    if (!accumulator) replicas->update();
  }
  lossScale.noteStep(scale);
  if (++pending >= options.accumulate) endUpdate();
  if (!options.anchors.empty()) outcome.results = underUsersNames(std::move(outcome.results));
  return outcome;
}

void Trainer::flush() {
  if (pending == 0) return;
  comm::together(world, "an update", [&] { updater.setRates(); });
  endUpdate();
}

/// Follows a program that `addUpdates` has built.
void Trainer::update() { replicas ? replicas->update() : engine.update(); }

void Trainer::endUpdate() {
  if (accumulator) {
    const Outcome outcome = join("an update", Replicas::Sums::forUpdate, [&] {
      const Feed reached = accumulator->reached();
      return reached.empty() ? Outcome() : Outcome{settler_->compute(reached), 1};
    });
    if (outcome.rows > 0) update();
    accumulator->clear();
  }
  pending = 0;
  ++engine.randomKey()[1];
}

Tensors Trainer::gradients(const Feed& feed) {
  const float scale = lossScale.get();
  Tensors results = computeFinite(&Programs::differentiator, feed).results;
  lossScale.set(scale);
  if (!replicas) return underUsersNames(std::move(results));
  results.clear();
  for (size_t i = 0; i < weights.size(); ++i)
    results[weights[i].name] = weights[i].toFiled(replicas->gradient(i));
  return results;
}

void Trainer::applyGradients(const Feed& gradients) {
  std::vector<Tensor> converted;  // the update reads them
  join("apply_gradients", Replicas::Sums::forUpdate,
       [&] { return computeApplication(gradients, converted); });
  update();
  ++engine.randomKey()[1];
}

Outcome Trainer::computeApplication(Feed gradients, std::vector<Tensor>& converted) {
  require(!gradients.empty(), "apply_gradients is given no gradient");
  for (auto& [name, gradient] : gradients) {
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
  Tensors results = applier_->compute(gradients);
  if (const std::optional<size_t> fault = takeFault(results)) {
    fail("the gradient for '{}' is not finite, so nothing was changed", weights[*fault - 1].name);
  }
  return {std::move(results), 1};
}

Tensors Trainer::run(const Feed& feed) {
  if (!runner_) {
    runner_.emplace(engine, feedRules(loss(), false, false),
                    [this](BuildContext& c) { return buildInference(c); });
  }
  setRandomKey();
  return provenance.mapped().guard([&] { return runner_->compute(feed); });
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
  comm::together(world, "set_weights", [&] {
    for (const auto& [name, tensor] : given) {
      const Variable& weight = weightLike(name, tensor);
      require(tensor.dtype() == weight.dtype || tensor.dtype() == weight.keptType(),
              "the weight '{}' is {}, but {} is given", name, dtype_name(weight.dtype),
              dtype_name(tensor.dtype()));
      replacements.emplace_back(&weight, weight.toKept(tensor));
    }
  });
  for (const auto& [weight, kept] : replacements) {
    for (const std::string& slot : updater.wholeSlots()) overwrite(weight->key(slot), kept);
  }
  followFirstRank();
}

void Trainer::overwrite(const std::string& key, const TensorView& kept) {
  Tensor& tensor = engine.state.at(key);
  if (tensor.size() == 0) return;
  const int64_t first = updater.shardIn(key).value_or(comm::Range()).begin;
  std::memcpy(tensor.mutable_data(),
              static_cast<const std::byte*>(kept.data()) + bytesOf(kept.dtype(), first),
              tensor.nbytes());
}

}  // namespace regrad::session
