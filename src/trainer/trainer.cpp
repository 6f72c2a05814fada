#include "trainer/trainer.hpp"

#include "comm/votes.hpp"
#include "model/lowered_model.hpp"
#include "model/model_access.hpp"
#include "model/sources/layout.hpp"
#include "onnx/edit/weights.hpp"
#include "regrad/data.hpp"
#include "trainer/lora_targets.hpp"
#include "trainer/training_graphs.hpp"

namespace regrad {
namespace {

TrainingOptions completedFor(const Model& model, TrainingOptions options, const Task& task) {
  if (options.lora && options.lora->targets.empty() && detail::takes_tokens(model)) {
    const std::optional<Provenance> provenance = provenanceOf(model);
    if (provenance && provenance->isFolder) options.lora->targets = {kAllLinear};
  }
  if (task.lossIs == Task::LossIs::given) options.loss = task.loss;
  return options;
}

}  // namespace

Trainer::Trainer(const Model& source, const TrainingOptions& options, comm::World& world)
    : task_(taskOf(source, {options.loss})),
      states_{std::make_shared<TrainingState>(source, completedFor(source, options, task_), world)},
      state_(states_[0].get()) {
  const onnx::File& file = own().model.file();
  if (!options.loss.terms().empty()) setLoss(task_.loss);
  for (const std::string& anchor : options.anchors) {
    requireTensor(file, gradientAnchor(file, anchor).value_or(anchor), "an anchor");
  }
  for (const std::string& warning : onnx::weightWarnings(file)) warn(warning);
}

void Trainer::followFirstRank() {
  own().sink->synchronize();
  comm::broadcast(own().world, std::as_writable_bytes(std::span(&own().seed, 1)));
}

void Trainer::setLoss(const Loss& loss) {
  for (const Loss::Term& term : loss.terms())
    requireTensor(own().model.file(), term.tensor, "the loss");
  loss_.emplace(loss);
  addFunctions();
}

void Trainer::addFunctions() {
  const auto add = [&](Function function, bool anyBatch, const auto& body) {
    functions_.try_emplace(function, own().runtime,
                           feedRulesOf(own().model, &*loss_, true, anyBatch), body, own().mapped);
  };
  const auto step = [this](Beside beside) {
    return [this, beside](auto& c) { return traceStep(own(), c, *loss_, beside); };
  };
  const auto evaluation = [this](Beside beside) {
    return [this, beside](auto& c) { return traceEvaluation(own(), c, *loss_, beside); };
  };
  add(Function::step, false, step(Beside::anchors));
  add(Function::fit, true, step(Beside::tally));
  add(Function::fitWithMetrics, true, step(Beside::comparison));
  add(Function::gradients, false, [this](auto& c) { return traceGradients(own(), c, *loss_); });
  add(Function::sampleGradients, false,
      [this](auto& c) { return traceSampleGradients(own(), c, *loss_); });
  add(Function::evaluate, true, evaluation(Beside::tally));
  add(Function::evaluateWithMetrics, true, evaluation(Beside::comparison));
  inference_.reset();  // it now lets the targets pass
}

Task Trainer::task() const {
  Task task = task_;
  if (loss_) task.loss = withAxesOf(loss_->loss(), task_.loss);
  return task;
}

void Trainer::setTask(Task task) {
  task_ = std::move(task);
  if (task_.lossIs != Task::LossIs::open || !loss_) return;
  lastPlans_ = {};
  functions_.clear();
  inference_.reset();
  choice_.reset();
  loss_.reset();
}

void Trainer::settleLoss(const LossChoice& choice, bool hasSeenAll) {
  require(own().options.accumulate == 1 || choice.loss().terms().size() == 1,
          "to accumulate a loss of several terms, give it as loss=; the stored one will not do");
  setLoss(choice.loss());
  task_.loss = choice.loss();
  task_.lossIs = Task::LossIs::settled;
  if (!hasSeenAll && choice.isOpen()) choice_ = choice;
  if (const std::optional<std::string> remark = choice.remark()) warn(*remark);
}

Metrics Trainer::summarize(std::span<const double> tally) const {
  require(loss_.has_value(), "the session has no loss, and no data to choose one from");
  return loss_->summarize(tally);
}

// Each step between two updates, on each rank, draws from a seed of its own.
void Trainer::setRandomKey(int64_t passes) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint64_t batch = (own().pending + passes) * own().world.size() + own().world.rank();
  own().runtime.randomKey()[0] = static_cast<int64_t>(own().seed + kGoldenRatio * batch);
}

TracedFunction& Trainer::prepare(Function function, const Feed& feed) {
  if (choice_) choice_->confirm(feed);
  if (!loss_) settleLoss({task_, ModelAccess::file(own().model.given()), feed, {}}, false);
  setRandomKey();
  return functions_.at(function);
}

void Trainer::plan(Function function, const Feed& feed) {
  lastPlans_ = prepare(function, feed).run(feed, false).plans;
}

/// Runs again with a smaller loss scale for as long as that may cure a gradient, so that no batch
/// is lost to an overflow.
GradientRun Trainer::runFinite(Function function, const Feed& feed) {
  const bool reads = function == Function::gradients || function == Function::sampleGradients;
  const Purpose purpose = reads ? Purpose::read : Purpose::step;
  TracedFunction* traced = nullptr;
  try {
    if (purpose == Purpose::step && own().pending + 1 >= own().options.accumulate)
      own().optimizer.setRates();
    if (own().world.size() == 1 || !isEmpty(feed)) traced = &prepare(function, feed);
  } catch (...) {
    own().sink->abstain(purpose);
  }
  const std::string_view loss = traced != nullptr ? train::nameOf(loss_->terms()[0]) : "";
  const size_t weights = own().model.weights().size();
  const float before = own().lossScale.get();
  try {
    for (;;) {
      GradientRun run = own().sink->run(purpose, traced, feed, loss);
      if (!run.fault) return run;
      lastPlans_ = std::move(run.plans);
      const size_t fault = *run.fault;
      const bool isForward =
          fault == 0 ||
          (fault > weights &&
           !gradientAnchor(own().model.file(), own().options.anchors[fault - weights - 1]));
      if (isForward || !own().lossScale.shrink()) failNotFinite(function, feed, run.ownFault);
    }
  } catch (...) {
    own().lossScale.set(before);
    throw;
  }
}

// Synchronised statistics carry a NaN to all ranks. The one where it arose has the most to say.
void Trainer::failNotFinite(Function function, const Feed& feed, std::optional<size_t> fault) {
  const std::vector<Variable>& weights = own().model.weights();
  const comm::Ballots causes = comm::vote(own().world, "step", [&] {
    if (!fault) return comm::Ballot();
    if (*fault > weights.size()) {
      return comm::Ballot{fmt::format(
          "the anchor '{}' is not finite in float16, so nothing was changed; bfloat16 and float32 "
          "have a wider range",
          own().options.anchors[*fault - weights.size() - 1])};
    }
    return comm::Ballot{fmt::format(
        "{} is not finite, so nothing was changed{}; look for NaN or infinity in the feed, or "
        "lower the learning rate",
        fault == 0 ? "the loss" : "the gradient for '" + weights[*fault - 1].name + "'",
        functions_.at(function).whereNotFinite(feed))};
  });
  const auto cause =
      std::ranges::max_element(causes, {}, [](const comm::Ballot& b) { return b.text.size(); });
  fail("{}{}", causes.size() > 1 ? fmt::format("rank {}: ", cause - causes.begin()) : "",
       cause->text);
}

GradientRun Trainer::step(Function function, const Feed& feed) {
  const float scale = own().lossScale.get();
  GradientRun run = runFinite(function, feed);
  own().sink->commit(run);
  lastPlans_ = run.plans;
  own().lossScale.noteStep(scale);
  if (++own().pending >= own().options.accumulate) endUpdate();
  return run;
}

void Trainer::flush() {
  if (own().pending == 0) return;
  comm::together(own().world, "an update", [&] { own().optimizer.setRates(); });
  endUpdate();
}

void Trainer::endUpdate() {
  if (Plans plans = own().sink->flush(); !plans.empty()) lastPlans_ = std::move(plans);
  own().pending = 0;
  ++own().runtime.randomKey()[1];
}

GradientRun Trainer::gradients(Function function, const Feed& feed) {
  require(function == Function::gradients || own().world.size() == 1,
          "gradients for each sample are not gathered over ranks; use a session of one rank");
  const float scale = own().lossScale.get();
  GradientRun run = runFinite(function, feed);
  own().lossScale.set(scale);
  lastPlans_ = run.plans;
  run.results = own().sink->gradients(run);
  return run;
}

// One rank of several may have run nothing.
void Trainer::recycle(Function function, Run run) {
  if (own().world.size() == 1) functions_.at(function).recycle(std::move(run));
}

void Trainer::applyGradients(Feed gradients) {
  const std::vector<Variable>& weights = own().model.weights();
  std::vector<Tensor> converted;  // the update reads them
  try {
    require(!gradients.empty(), "apply_gradients is given no gradient");
    for (auto& [name, gradient] : gradients) {
      const DType dtype = own().model.weightLike(name, gradient).keptType();
      if (gradient.dtype() != dtype) gradient = converted.emplace_back(convert(gradient, dtype));
    }
    own().optimizer.setRates();
  } catch (...) {
    own().sink->abstain(Purpose::apply);
  }
  if (!application_) {
    application_.emplace(own().runtime, gradientRules(weights, true),
                         [this](auto& c) { return traceApplication(own(), c); });
  }
  GradientRun run = own().sink->run(Purpose::apply, &*application_, gradients, "");
  if (run.fault) {
    comm::together(own().world, "apply_gradients", [&] {
      if (!run.ownFault) return;
      fail("the gradient for '{}' is not finite, so nothing was changed",
           weights[*run.ownFault - 1].name);
    });
  }
  own().sink->commit(run);
  lastPlans_ = std::move(run.plans);
  ++own().runtime.randomKey()[1];
}

Tensors Trainer::evaluate(Function function, const Feed& feed) {
  Run run = prepare(function, feed).run(feed);
  lastPlans_ = std::move(run.plans);
  return std::move(run.internal);
}

Tensors Trainer::infer(const Feed& feed) {
  if (!inference_) {
    inference_.emplace(
        own().runtime, feedRulesOf(own().model, loss(), false, false),
        [this](auto& c) { return traceInference(own(), c); }, own().mapped);
  }
  setRandomKey();
  Run run = inference_->run(feed);
  lastPlans_ = std::move(run.plans);
  return std::move(run.results);
}

Tensors Trainer::read(const std::vector<Variable>& variables, const std::string& slot) const {
  Tensors tensors;
  for (const Variable& variable : variables) {
    tensors[variable.name] = variable.toFiled(state().runtime.state.at(variable.key(slot)));
  }
  return tensors;
}

void Trainer::setWeights(const Feed& given) { replace(given, false); }
void Trainer::setVariables(const Feed& given) { replace(given, true); }

void Trainer::replace(const Feed& given, bool isWhole) {
  const TrainedModel& model = own().model;
  std::vector<std::pair<std::string, Tensor>> replacements;
  comm::together(own().world, isWhole ? "load_state" : "set_weights", [&] {
    for (const auto& [name, tensor] : given) {
      const auto statistic = std::ranges::find(model.statistics(), name, &Variable::name);
      const bool isStatistic = isWhole && statistic != model.statistics().end();
      const Variable& weight =
          isStatistic ? statistic->like(tensor) : model.weightLike(name, tensor);
      require(tensor.dtype() == weight.dtype || tensor.dtype() == weight.keptType(),
              "the weight '{}' is {}, but {} is given", name, dtype_name(weight.dtype),
              dtype_name(tensor.dtype()));
      const Tensor kept = weight.toKept(tensor);
      for (const std::string& slot : own().optimizer.wholeSlots()) {
        if (!isStatistic || slot == "weight") replacements.emplace_back(weight.key(slot), kept);
      }
    }
    for (const std::string& name : isWhole ? model.variables() : std::set<std::string>())
      require(given.contains(name), "the state lacks '{}'; set_weights takes some weights", name);
  });
  for (const auto& [key, kept] : replacements) own().overwrite(key, kept);
  followFirstRank();
}

Tensors Trainer::snapshot() const {
  Tensors copies;
  const auto copy = [&](const std::string& key) {
    copies[key] = Tensor::copy_of(state().runtime.state.at(key));
  };
  for (const Variable& weight : state().model.weights()) {
    for (const std::string& slot : state().optimizer.wholeSlots()) copy(weight.key(slot));
  }
  for (const Variable& statistic : state().model.statistics()) copy(statistic.key());
  return copies;
}

void Trainer::restore(const Tensors& snapshot) {
  for (const auto& [key, tensor] : snapshot) own().overwrite(key, tensor);
}

void Trainer::adopt(const std::shared_ptr<TrainingState>& next) {
  if (!next) return;
  TrainingState& old = own();
  next->optimizer.takeLrOf(old.optimizer);
  for (const std::string& warning : takeWarnings()) next->runtime.warn(warning);

  lastPlans_ = {};
  functions_.clear();
  inference_.reset();
  application_.reset();
  labelled_.reset();
  states_.push_back(next);
  state_ = next.get();
  old.runtime.state.clear();
  if (loss_) addFunctions();
  followFirstRank();
}

void Trainer::adoptStored(const std::shared_ptr<TrainingState>& next) {
  if (!next) return;
  const std::set<std::string> before = own().model.variables(), after = next->model.variables();
  std::vector<std::string> changed;
  std::ranges::set_symmetric_difference(before, after, std::back_inserter(changed));
  next->runtime.takeWarnings();  // they were given for the first state
  const bool hasOtherAdapters = next->options.lora != own().options.lora;
  adopt(next);
  if (changed.empty() || hasOtherAdapters) return;
  warn("the session goes on with the weights that the file holds, which differ from its own in " +
       quotedList(changed, 6));
}

void Trainer::restoreAdapter(const Checkpoint& adapter) {
  adoptStored(adapter.state);
  restore(adapter.kept);
  if (adapter.task) task_.resume(*adapter.task);
}

void Trainer::restore(const Checkpoint& checkpoint) {
  if (checkpoint.lr) setLr(*checkpoint.lr);  // the last thing that can throw
  adoptStored(checkpoint.state);
  restore(checkpoint.kept);
  if (checkpoint.task) task_.resume(*checkpoint.task);
  if (checkpoint.pending == 0 || own().world.rank() > 0) own().sink->clear();
  own().runtime.randomKey()[1] = checkpoint.updates;
  own().pending = checkpoint.pending;
  own().seed = checkpoint.seed;
  own().lbfgs = checkpoint.lbfgs;
}

}  // namespace regrad
