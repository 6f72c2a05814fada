#include "trainer/optimizer_step.hpp"

#include <cmath>

#include "ir/text.hpp"
#include "onnx/edit/orientation.hpp"
#include "onnx/edit/selection.hpp"
#include "ops/ops.hpp"
#include "train/optimizers.hpp"

namespace regrad {
namespace {

std::string rateKey(size_t group) {
  return group == 0 ? "state:lr" : fmt::format("state:lr{}", group);
}

/// Of a second name in the state for the part of a whole tensor that this rank updates.
std::string shardKey(const std::string& key) { return "shard:" + key; }

LearningRate rateOf(const Optimizer& optimizer) {
  return std::visit([](const auto& settings) { return settings.lr; }, optimizer);
}

void checkOptions(const TrainingOptions& options) {
  const double limit = options.clip_norm.value_or(1);
  require(limit > 0, "clip_norm must be above 0, not {}", limit);
  const Average average = options.average.value_or(Average());
  const double decay = average.decay.value_or(0);
  require(decay >= 0 && decay < 1, "the decay of average must be at least 0 and below 1, not {}",
          decay);
  require(average.start >= 0, "the start of average must be at least 0, not {}", average.start);
}

}  // namespace

OptimizerStep::OptimizerStep(Runtime& runtime, const onnx::File& file,
                             const std::vector<Variable>& weights, const TrainingOptions& options)
    : runtime_(runtime),
      weights_(weights),
      lr_(rateOf(options.optimizer)),
      clipNorm_(options.clip_norm),
      average_(options.average),
      groups_{{options.optimizer}},
      groupOf_(weights.size(), 0),
      shards_(weights.size()) {
  checkOptions(options);
  formGroups(file, options);
  for (const Group& group : groups_) train::validate(group.optimizer);
  spareVectorsFromMuon();
  const auto isMuon = [](const Group& one) { return std::holds_alternative<Muon>(one.optimizer); };
  if (std::ranges::any_of(groups_, isMuon)) turned_ = onnx::turnedMatrices(file);
  for (size_t group = 0; group < groups_.size(); ++group) {
    Tensor& rate = runtime.state[rateKey(group)] = Tensor::zeros(DType::float64, {});
    rates_.push_back(rate.mutable_values<double>().data());
  }
  runtime.state[kSteps] = Tensor::zeros(DType::float64, {std::ssize(weights)});
  setRates();
}

void OptimizerStep::formGroups(const onnx::File& file, const TrainingOptions& options) {
  if (options.groups.empty()) return;
  onnx::WeightMatcher matcher(file, namesOf(weights_), "trained weight");
  for (const WeightGroup& given : options.groups) {
    require(given.lr_scale >= 0 && std::isfinite(given.lr_scale),
            "lr_scale must be a finite number, at least 0, not {}", given.lr_scale);
    Group group{given.optimizer.value_or(options.optimizer), given.lr, given.lr_scale};
    if (given.optimizer && !given.lr) group.lr = rateOf(*given.optimizer);
    if (given.weight_decay) {
      std::visit([&](auto& settings) { settings.weight_decay = *given.weight_decay; },
                 group.optimizer);
    }
    const std::set<std::string> members = matcher.match(given.weights, "groups");
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (groupOf_[i] == 0 && members.contains(weights_[i].name)) groupOf_[i] = groups_.size();
    }
    groups_.push_back(std::move(group));
  }
}

void OptimizerStep::spareVectorsFromMuon() {
  std::map<size_t, size_t> substitutes;
  std::vector<std::string> spared;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const auto* muon = std::get_if<Muon>(&groups_[groupOf_[i]].optimizer);
    if (muon == nullptr || weights_[i].shape.size() == 2) continue;
    const auto [substitute, isNew] = substitutes.try_emplace(groupOf_[i], groups_.size());
    if (isNew) {
      Group group = groups_[groupOf_[i]];
      group.optimizer = AdamW{.weight_decay = muon->weight_decay};
      groups_.push_back(std::move(group));
    }
    groupOf_[i] = substitute->second;
    spared.push_back(weights_[i].name);
  }
  if (spared.empty()) return;
  runtime_.warn("Muon takes matrices alone, so AdamW updates these weights at its rate: " +
                quotedList(spared, 6) + "; give them a group to choose otherwise");
}

void OptimizerStep::addSlots(size_t i, std::optional<comm::Range> shard) {
  const Variable& weight = weights_[i];
  const Tensor kept = runtime_.state.at(weight.key());
  if (average_) runtime_.state[weight.key(kAverage)] = Tensor::copy_of(kept);
  const Ints shape = shard ? Ints{shard->size()} : kept.shape();
  for (const std::string& slot : train::slotsOf(groups_[groupOf_[i]].optimizer)) {
    runtime_.state[weight.key(slot)] = runtime_.zeros(kept.dtype(), shape);
    if (shard) shardsByKey_[weight.key(slot)] = *shard;
  }
  shards_[i] = shard;
  if (!shard) return;
  for (const std::string& slot : wholeSlots()) {
    const auto* whole = static_cast<const std::byte*>(runtime_.state.at(weight.key(slot)).data());
    const TensorView part(kept.dtype(), whole + bytesOf(kept.dtype(), shard->begin), shape);
    runtime_.state[shardKey(weight.key(slot))] = Tensor(part, nullptr);
  }
}

bool OptimizerStep::isElementwise(size_t i) const {
  const Optimizer& optimizer = groups_[groupOf_[i]].optimizer;
  return !std::holds_alternative<LAMB>(optimizer) && !std::holds_alternative<Muon>(optimizer);
}

std::optional<comm::Range> OptimizerStep::shardIn(const std::string& key) const {
  const auto found = shardsByKey_.find(key);
  return found != shardsByKey_.end() ? std::optional(found->second) : std::nullopt;
}

Values OptimizerStep::shardsOf(Values gradients) const {
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i] || !shards_[i]) continue;
    const Value flat = ops::reshape(gradients[i], {product(weights_[i].shape)});
    const int64_t size = shards_[i]->size();
    gradients[i] = size > 0 ? ops::sliceAxis(flat, 0, shards_[i]->begin, size) : Value();
  }
  return gradients;
}

std::vector<std::string> OptimizerStep::wholeSlots() const {
  std::vector<std::string> slots = {"weight"};
  if (average_) slots.emplace_back(kAverage);
  return slots;
}

std::vector<std::string> OptimizerStep::slotsOf(size_t i) const {
  std::vector<std::string> slots = train::slotsOf(groups_[groupOf_[i]].optimizer);
  if (average_) slots.emplace_back(kAverage);
  return slots;
}

void OptimizerStep::addUpdates(const TraceContext& context, Values gradients, Outputs& outputs,
                               Value squaredNorm) const {
  if (clipNorm_ && !squaredNorm) squaredNorm = train::squaredNorm(context.graph, gradients);
  Tensor reached = Tensor::zeros(DType::float64, {std::ssize(weights_)});
  std::ranges::transform(gradients, reached.mutable_values<double>().begin(),
                         [](Value g) { return g ? 1 : 0; });
  const Value steps = context.state(kSteps);
  outputs.update(steps, steps + context.graph.constant(reached));
  gradients = shardsOf(std::move(gradients));
  if (clipNorm_) gradients = train::clipByNorm(std::move(gradients), squaredNorm, *clipNorm_);
  const Value count = ops::reshape(ops::sliceAxis(context.state(Runtime::kRandomKey), 0, 1, 1), {});
  for (size_t i = 0; i < weights_.size(); ++i) {
    const auto ownPart = [&](const std::string& key) {
      return context.state(shards_[i] ? shardKey(key) : key);
    };
    Values state = {ownPart(weights_[i].key())}, next = state;
    if (gradients[i]) {
      const Optimizer& optimizer = groups_[groupOf_[i]].optimizer;
      for (const std::string& slot : train::slotsOf(optimizer)) {
        state.push_back(context.state(weights_[i].key(slot)));
      }
      const train::Clock clock{context.state(rateKey(groupOf_[i])), ops::unsqueeze(steps, {1}),
                               static_cast<int64_t>(i)};
      next =
          train::update(optimizer, clock, state, gradients[i], turned_.contains(weights_[i].name));
    }
    if (average_ && state[0].count() > 0) {
      state.push_back(ownPart(weights_[i].key(kAverage)));
      next.push_back(
          train::nextAverage(*average_, ops::cast(count, DType::float64), state.back(), next[0]));
    }
    for (size_t j = gradients[i] ? 0 : 1; j < state.size(); ++j) {
      outputs.update(state[j], next[j]);
    }
  }
}

void OptimizerStep::setRates() {
  const double shared = lr();
  for (size_t i = 0; i < groups_.size(); ++i) {
    *rates_[i] = groups_[i].scale * (groups_[i].lr ? checked(*groups_[i].lr) : shared);
  }
}

std::vector<double> OptimizerStep::rates() const {
  std::vector<double> rates(rates_.size());
  std::ranges::transform(rates_, rates.begin(), [](const double* rate) { return *rate; });
  return rates;
}

void OptimizerStep::setRates(const std::vector<double>& rates) {
  for (size_t i = 0; i < rates_.size(); ++i) *rates_[i] = rates[i];
}

// Each setting of an optimizer shows in the graph of its update.
std::string OptimizerStep::describe() const {
  Graph graph;
  const Value x = graph.input("x", {DType::float32, {2, 2}});
  const Value step = graph.input("step", {DType::float64, {}});
  Values updates;
  for (const Group& group : groups_) {
    const Values state(1 + train::slotsOf(group.optimizer).size(), x);
    updates.push_back(
        train::update(group.optimizer, {step, ops::reshape(step, {1, 1})}, state, x)[0]);
  }
  if (average_) updates.push_back(train::nextAverage(*average_, step, x, -x));
  return toText(updates) + toString(Ints(groupOf_.begin(), groupOf_.end()));
}

void OptimizerStep::setLr(LearningRate rate) {
  checked(rate);
  lr_ = std::move(rate);
  isLrSet_ = true;
}

double OptimizerStep::checked(const LearningRate& schedule) const {
  const double rate = schedule(updates());
  require(rate >= 0 && std::isfinite(rate),
          "lr must be a finite number, at least 0, but at step {} it is {}", updates(), rate);
  return rate;
}

}  // namespace regrad
