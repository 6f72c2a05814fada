#include "trainer/trainer.hpp"

#include "comm/votes.hpp"
#include "model/lowered_model.hpp"
#include "onnx/edit/weights.hpp"
#include "regrad/data.hpp"
#include "task/loss_choice.hpp"
#include "trainer/training_graphs.hpp"

namespace regrad {

Trainer::Trainer(const Model& source, const TrainingOptions& options, comm::World& world)
    : state_(source, options, world) {
  const onnx::File& file = state_.model.file();
  if (!options.loss.terms().empty()) setLoss(options.loss);
  for (const std::string& anchor : options.anchors) {
    requireTensor(file, gradientAnchor(file, anchor).value_or(anchor), "an anchor");
  }
  for (const std::string& warning : onnx::weightWarnings(file)) warn(warning);
}

void Trainer::followFirstRank() {
  state_.sink->synchronize();
  comm::broadcast(state_.world, std::as_writable_bytes(std::span(&state_.seed, 1)));
}

void Trainer::setLoss(const Loss& loss) {
  loss_.emplace(onLogits(loss, state_.model.file(), state_.runtime));
  const auto add = [&](Function function, bool anyBatch, const auto& body) {
    functions_.try_emplace(function, state_.runtime,
                           feedRulesOf(state_.model, &*loss_, true, anyBatch), body, state_.mapped);
  };
  add(Function::step, false, [this](auto& c) { return traceStep(state_, c, *loss_, false); });
  add(Function::fit, true, [this](auto& c) { return traceStep(state_, c, *loss_, true); });
  add(Function::gradients, false, [this](auto& c) { return traceGradients(state_, c, *loss_); });
  add(Function::evaluate, true, [this](auto& c) { return traceEvaluation(state_, c, *loss_); });
  inference_.reset();  // it now lets the targets pass
}

void Trainer::chooseLoss(const Feed& batch) {
  if (loss_) return;
  setLoss(state_.mapped.guard([&] { return lossFor(batch, state_.model.file(), state_.runtime); }));
}

Metrics Trainer::summarize(std::span<const double> tally) const {
  require(loss_.has_value(), "the session has no loss, and no data to choose one from");
  return loss_->summarize(tally);
}

// Each step between two updates, on each rank, draws from a seed of its own.
void Trainer::setRandomKey() {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint64_t batch = state_.pending * state_.world.size() + state_.world.rank();
  state_.runtime.randomKey()[0] = static_cast<int64_t>(state_.seed + kGoldenRatio * batch);
}

TracedFunction& Trainer::prepare(Function function, const Feed& feed) {
  chooseLoss(feed);
  setRandomKey();
  return functions_.at(function);
}

void Trainer::plan(Function function, const Feed& feed) {
  lastPlans_ = prepare(function, feed).run(feed, false).plans;
}

/// Runs again with a smaller loss scale for as long as that may cure a gradient, so that no batch
/// is lost to an overflow.
GradientRun Trainer::runFinite(Function function, const Feed& feed) {
  const Purpose purpose = function == Function::gradients ? Purpose::read : Purpose::step;
  TracedFunction* own = nullptr;
  try {
    if (purpose == Purpose::step && state_.pending + 1 >= state_.options.accumulate)
      state_.optimizer.setRates();
    if (state_.world.size() == 1 || !isEmpty(feed)) own = &prepare(function, feed);
  } catch (...) {
    state_.sink->abstain(purpose);
  }
  const std::string_view loss = own != nullptr ? train::nameOf(loss_->terms()[0]) : "";
  const size_t weights = state_.model.weights().size();
  const float before = state_.lossScale.get();
  try {
    for (;;) {
      GradientRun run = state_.sink->run(purpose, own, feed, loss);
      lastPlans_ = run.plans;
      if (!run.fault) return run;
      const size_t fault = *run.fault;
      const bool isForward =
          fault == 0 ||
          (fault > weights &&
           !gradientAnchor(state_.model.file(), state_.options.anchors[fault - weights - 1]));
      if (isForward || !state_.lossScale.shrink()) failNotFinite(function, feed, run.ownFault);
    }
  } catch (...) {
    state_.lossScale.set(before);
    throw;
  }
}

// Synchronised statistics carry a NaN to all ranks. The one where it arose has the most to say.
void Trainer::failNotFinite(Function function, const Feed& feed, std::optional<size_t> fault) {
  const std::vector<Variable>& weights = state_.model.weights();
  const comm::Ballots causes = comm::vote(state_.world, "step", [&] {
    if (!fault) return comm::Ballot();
    if (*fault > weights.size()) {
      return comm::Ballot{fmt::format(
          "the anchor '{}' is not finite in float16, so nothing was changed; bfloat16 and float32 "
          "have a wider range",
          state_.options.anchors[*fault - weights.size() - 1])};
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
  const float scale = state_.lossScale.get();
  GradientRun run = runFinite(function, feed);
  state_.sink->commit(run);
  lastPlans_ = std::move(run.plans);
  state_.lossScale.noteStep(scale);
  if (++state_.pending >= state_.options.accumulate) endUpdate();
  return run;
}

void Trainer::flush() {
  if (state_.pending == 0) return;
  comm::together(state_.world, "an update", [&] { state_.optimizer.setRates(); });
  endUpdate();
}

void Trainer::endUpdate() {
  if (Plans plans = state_.sink->flush(); !plans.empty()) lastPlans_ = std::move(plans);
  state_.pending = 0;
  ++state_.runtime.randomKey()[1];
}

Tensors Trainer::gradients(const Feed& feed) {
  const float scale = state_.lossScale.get();
  GradientRun run = runFinite(Function::gradients, feed);
  state_.lossScale.set(scale);
  return state_.sink->gradients(run);
}

void Trainer::applyGradients(Feed gradients) {
  const std::vector<Variable>& weights = state_.model.weights();
  std::vector<Tensor> converted;  // the update reads them
  try {
    require(!gradients.empty(), "apply_gradients is given no gradient");
    for (auto& [name, gradient] : gradients) {
      const DType dtype = state_.model.weightLike(name, gradient).keptType();
      if (gradient.dtype() != dtype) gradient = converted.emplace_back(convert(gradient, dtype));
    }
    state_.optimizer.setRates();
  } catch (...) {
    state_.sink->abstain(Purpose::apply);
  }
  if (!application_) {
    application_.emplace(state_.runtime, gradientRules(weights, true),
                         [this](auto& c) { return traceApplication(state_, c); });
  }
  GradientRun run = state_.sink->run(Purpose::apply, &*application_, gradients, "");
  if (run.fault) {
    comm::together(state_.world, "apply_gradients", [&] {
      if (!run.ownFault) return;
      fail("the gradient for '{}' is not finite, so nothing was changed",
           weights[*run.ownFault - 1].name);
    });
  }
  state_.sink->commit(run);
  lastPlans_ = std::move(run.plans);
  ++state_.runtime.randomKey()[1];
}

Tensor Trainer::evaluate(const Feed& feed) {
  Run run = prepare(Function::evaluate, feed).run(feed);
  lastPlans_ = std::move(run.plans);
  return run.internal.at(GradientRun::kTally);
}

Tensors Trainer::infer(const Feed& feed) {
  if (!inference_) {
    inference_.emplace(
        state_.runtime, feedRulesOf(state_.model, loss(), false, false),
        [this](auto& c) { return traceInference(state_, c); }, state_.mapped);
  }
  setRandomKey();
  Run run = inference_->run(feed);
  lastPlans_ = std::move(run.plans);
  return std::move(run.results);
}

Tensors Trainer::read(const std::vector<Variable>& variables, const std::string& slot) const {
  Tensors tensors;
  for (const Variable& variable : variables) {
    tensors[variable.name] = variable.toFiled(state_.runtime.state.at(variable.key(slot)));
  }
  return tensors;
}

void Trainer::setWeights(const Feed& given) {
  std::vector<std::pair<const Variable*, Tensor>> replacements;
  comm::together(state_.world, "set_weights", [&] {
    for (const auto& [name, tensor] : given) {
      const Variable& weight = state_.model.weightLike(name, tensor);
      require(tensor.dtype() == weight.dtype || tensor.dtype() == weight.keptType(),
              "the weight '{}' is {}, but {} is given", name, dtype_name(weight.dtype),
              dtype_name(tensor.dtype()));
      replacements.emplace_back(&weight, weight.toKept(tensor));
    }
  });
  for (const auto& [weight, kept] : replacements) {
    for (const std::string& slot : state_.optimizer.wholeSlots())
      state_.overwrite(weight->key(slot), kept);
  }
  followFirstRank();
}

Tensors Trainer::snapshot() const {
  Tensors copies;
  const auto copy = [&](const std::string& key) {
    copies[key] = Tensor::copy_of(state_.runtime.state.at(key));
  };
  for (const Variable& weight : state_.model.weights()) {
    for (const std::string& slot : state_.optimizer.wholeSlots()) copy(weight.key(slot));
  }
  for (const Variable& statistic : state_.model.statistics()) copy(statistic.key());
  return copies;
}

void Trainer::restore(const Tensors& snapshot) {
  for (const auto& [key, tensor] : snapshot) state_.overwrite(key, tensor);
}

void Trainer::restore(const Checkpoint& checkpoint) {
  if (checkpoint.lr) setLr(*checkpoint.lr);  // the last thing that can throw
  restore(checkpoint.kept);
  if (checkpoint.pending == 0 || state_.world.rank() > 0) state_.sink->clear();
  state_.runtime.randomKey()[1] = checkpoint.updates;
  state_.pending = checkpoint.pending;
  state_.seed = checkpoint.seed;
}

}  // namespace regrad
