#include "trainer/lbfgs_sink.hpp"

#include <cmath>
#include <cstring>

#include "base/interrupt.hpp"
#include "ops/ops.hpp"
#include "regrad/data.hpp"
#include "trainer/stored_file.hpp"

namespace regrad {
namespace {

constexpr const char* kGradientSlot = "gradient";

void requireSuitsLbfgs(const TrainingOptions& options, const std::vector<Variable>& weights) {
  const auto refuse = [](bool isGiven, std::string_view what, std::string_view why) {
    require(!isGiven, "LBFGS cannot go with {}: {}", what, why);
  };
  constexpr std::string_view kOneBatch = "it evaluates one whole batch many times in a step";
  constexpr std::string_view kExact = "it needs the loss's exact gradients";
  refuse(options.accumulate != 1, "accumulate", kOneBatch);
  refuse(options.distributed, "distributed", kOneBatch);
  refuse(options.clip_norm.has_value(), "clip_norm", kExact);
  refuse(options.precision != "float32", "mixed precision", kExact);
  refuse(options.optimizer_precision != "float32", "optimizer_precision", kExact);
  refuse(options.average.has_value(), "average", "its last weights are its best");
  for (const Variable& weight : weights)
    refuse(weight.dtype != weight.keptType(), "the 16-bit weight '" + weight.name + "'", kExact);
}

void copyElements(const TensorView& from, Tensor& to) {
  if (to.size() > 0) std::memcpy(to.mutable_data(), from.data(), to.nbytes());
}

std::string pairKey(char vector, size_t i) { return fmt::format("lbfgs:{}{}", vector, i); }

}  // namespace

const LBFGS* lbfgsOf(const TrainingOptions& options) {
  return options.optimizer ? std::get_if<LBFGS>(&*options.optimizer) : nullptr;
}

LbfgsSink::LbfgsSink(Runtime& runtime, const TrainedModel& model, OptimizerStep& optimizer,
                     const TrainingOptions& options, train::LbfgsMemory& memory)
    : GradientSink(model.weights(), optimizer),
      runtime_(runtime),
      statistics_(model.statistics()),
      settings_(*lbfgsOf(options)),
      memory_(memory) {
  requireSuitsLbfgs(options, weights_);
  for (const Variable& weight : weights_) byName_.push_back(&weight);
  std::ranges::sort(byName_, {}, &Variable::name);
}

std::vector<Values> LbfgsSink::addStep(const TraceContext& context, const train::LossValues& loss,
                                       FunctionRef<Values(Value)> gradientsOf,
                                       Outputs& outputs) const {
  const Values gradients = gradientsOf(loss.loss);
  for (size_t i = 0; const Variable& weight : weights_) {
    const Value g = gradients[i++];
    outputs.addInternal(weight.key(kGradientSlot),
                        weight.toFiled(g ? g : ops::zerosLike(context.state(weight.key()))));
  }
  return {gradients};
}

train::Vector LbfgsSink::flattened(FunctionRef<Tensor(const Variable&)> tensorOf) const {
  train::Vector flat;
  for (const Variable* weight : byName_) {
    const Tensor wide = convert(tensorOf(*weight), DType::float64);
    flat.insert(flat.end(), wide.values<double>().begin(), wide.values<double>().end());
  }
  return flat;
}

void LbfgsSink::setWeights(const train::Vector& x) {
  for (const double* next = x.data(); const Variable* weight : byName_) {
    const Tensor filed = convert({next, weight->shape}, weight->dtype);
    copyElements(runtime_.transposed(filed, weight->order), runtime_.state.at(weight->key()));
    next += filed.size();
  }
}

// Running statistics move with each evaluation, as in PyTorch.
train::LossAndGradient LbfgsSink::take(const GradientRun& run) const {
  if (run.fault) return {HUGE_VAL, {}};
  run.commit();
  return {run.results.at("loss").item<double>(),
          flattened([&](const Variable& w) { return run.internal.at(w.key(kGradientSlot)); })};
}

GradientRun LbfgsSink::run(Purpose purpose, TracedFunction* function, const Feed& feed,
                           std::string_view loss) {
  const auto runPlan = [&] { return GradientSink::run(purpose, function, feed, loss); };
  GradientRun first = runPlan();
  if (purpose != Purpose::step || first.fault) return first;

  Tensors before;
  for (const std::vector<Variable>* variables : {&weights_, &statistics_}) {
    for (const Variable& variable : *variables)
      before[variable.key()] = Tensor::copy_of(std::as_const(runtime_.state).at(variable.key()));
  }
  const auto evaluate = [&](const train::Vector& x) {
    pollInterrupt();
    setWeights(x);
    return take(runPlan());
  };
  const train::Vector start = flattened(
      [&](const Variable& w) { return runtime_.transposed(before.at(w.key()), inverse(w.order)); });
  try {
    train::LbfgsMemory next = memory_;
    setWeights(lbfgsStep(settings_, optimizer_.rates()[0], start, take(first), evaluate, next));
    memory_ = std::move(next);
  } catch (...) {
    for (const auto& [key, tensor] : before) copyElements(tensor, runtime_.state.at(key));
    throw;
  }
  return first;
}

Tensors storedLbfgs(const train::LbfgsMemory& memory) {
  Tensors tensors;
  const auto add = [&](const std::string& key, const train::Vector& x) {
    tensors[key] = Tensor({x.data(), {std::ssize(x)}}, nullptr);
  };
  if (memory.move.empty()) return tensors;
  add("lbfgs:move", memory.move);
  add("lbfgs:gradient", memory.gradient);
  for (size_t i = 0; i < memory.pairs.size(); ++i) {
    add(pairKey('s', i), memory.pairs[i]->s);
    add(pairKey('y', i), memory.pairs[i]->y);
  }
  return tensors;
}

train::LbfgsMemory takeLbfgs(StoredFile& reader, const std::vector<Variable>& weights) {
  const auto take = [&](const std::string& key) {
    return reader.list<double>(key, Ints{totalSizeOf(weights)});
  };
  if (!reader.has("lbfgs:move")) return {};
  train::LbfgsMemory memory{{}, take("lbfgs:move"), take("lbfgs:gradient")};
  for (size_t i = 0; reader.has(pairKey('s', i)); ++i) {
    memory.pairs.push_back(std::make_shared<const train::LbfgsMemory::Pair>(take(pairKey('s', i)),
                                                                            take(pairKey('y', i))));
  }
  return memory;
}

}  // namespace regrad
