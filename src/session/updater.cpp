#include "session/updater.hpp"

#include <cmath>

#include "ops/ops.hpp"
#include "session/selection.hpp"
#include "train/optimizers.hpp"

namespace regrad::session {
namespace {

std::string rateKey(size_t group) {
  return group == 0 ? "state:lr" : fmt::format("state:lr{}", group);
}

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

Updater::Updater(Engine& engine, const onnx::File& file, const std::vector<Variable>& weights,
                 const TrainingOptions& options)
    : engine_(engine),
      weights_(weights),
      lr_(rateOf(options.optimizer)),
      clipNorm_(options.clip_norm),
      average_(options.average),
      groups_{{options.optimizer}},
      groupOf_(weights.size(), 0) {
  checkOptions(options);
  formGroups(file, options);
  for (const Group& group : groups_) train::validate(group.optimizer);
  spareVectorsFromMuon();
  for (size_t i = 0; i < weights.size(); ++i) {
    const Tensor& kept = engine.state.at(weights[i].key());
    for (const std::string& slot : slotsOf(i)) {
      engine.state[weights[i].key(slot)] =
          slot == kAverage ? Tensor::copy_of(kept) : Tensor::zeros(kept.dtype(), kept.shape());
    }
  }
  for (size_t group = 0; group < groups_.size(); ++group) {
    Tensor& rate = engine.state[rateKey(group)] = Tensor::zeros(DType::float64, {});
    rates_.push_back(rate.mutable_values<double>().data());
  }
  setRates();
}

void Updater::formGroups(const onnx::File& file, const TrainingOptions& options) {
  if (options.groups.empty()) return;
  WeightMatcher matcher(file, namesOf(weights_), "trained weight");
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

void Updater::spareVectorsFromMuon() {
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
  engine_.warn("Muon takes matrices alone, so AdamW updates these weights at its rate: " +
               quotedList(spared, 6) + "; give them a group to choose otherwise");
}

std::vector<std::string> Updater::slotsOf(size_t i) const {
  std::vector<std::string> slots = train::slotsOf(groups_[groupOf_[i]].optimizer);
  if (average_) slots.emplace_back(kAverage);
  return slots;
}

void Updater::addUpdates(const BuildContext& context, Values gradients, Recipe& recipe) const {
  if (clipNorm_) gradients = train::clipByNorm(std::move(gradients), *clipNorm_);
  const Value count = ops::reshape(ops::sliceAxis(context.state(Engine::kRandomKey), 0, 1, 1), {});
  const Value step = ops::cast(count, DType::float64);
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!gradients[i]) continue;
    const Optimizer& optimizer = groups_[groupOf_[i]].optimizer;
    Values state = {context.state(weights_[i].key())};
    for (const std::string& slot : train::slotsOf(optimizer)) {
      state.push_back(context.state(weights_[i].key(slot)));
    }
    const train::Clock clock{context.state(rateKey(groupOf_[i])), step};
    Values next = train::update(optimizer, clock, state, gradients[i]);
    if (average_) {
      state.push_back(context.state(weights_[i].key(kAverage)));
      next.push_back(train::nextAverage(*average_, step, state.back(), next[0]));
    }
    for (size_t j = 0; j < state.size(); ++j) {
      recipe.computation.updates.push_back({state[j], next[j]});
    }
  }
}

void Updater::setRates() {
  const double shared = lr();
  for (size_t i = 0; i < groups_.size(); ++i) {
    *rates_[i] = groups_[i].scale * (groups_[i].lr ? checked(*groups_[i].lr) : shared);
  }
}

void Updater::setLr(LearningRate rate) {
  checked(rate);
  lr_ = std::move(rate);
  isLrSet_ = true;
}

double Updater::checked(const LearningRate& schedule) const {
  const double rate = schedule(updates());
  require(rate >= 0 && std::isfinite(rate),
          "lr must be a finite number, at least 0, but at step {} it is {}", updates(), rate);
  return rate;
}

}  // namespace regrad::session
