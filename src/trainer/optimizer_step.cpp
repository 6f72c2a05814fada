#include "trainer/optimizer_step.hpp"

#include <cmath>

#include "ir/text.hpp"
#include "onnx/edit/orientation.hpp"
#include "onnx/edit/selection.hpp"
#include "onnx/edit/tables.hpp"
#include "ops/compact.hpp"
#include "ops/ops.hpp"
#include "ops/table_rows.hpp"
#include "train/optimizers.hpp"
#include "trainer/lookups.hpp"

namespace regrad {
namespace {

std::string rateKey(size_t group) {
  return group == 0 ? "state:lr" : fmt::format("state:lr{}", group);
}

/// Of a second name in the state for the part of a whole tensor that this rank updates.
std::string shardKey(const std::string& key) { return "shard:" + key; }

/// An int64 scalar: the updates so far.
Value updatesIn(const TraceContext& context) {
  return ops::reshape(ops::sliceAxis(context.state(Runtime::kRandomKey), 0, 1, 1), {});
}

LearningRate rateOf(const Optimizer& optimizer) {
  return std::visit([](const auto& settings) { return settings.lr; }, optimizer);
}

void setDecay(Optimizer& optimizer, double decay) {
  const auto set = [&](auto& settings) {
    if constexpr (requires { settings.weight_decay; }) {
      settings.weight_decay = decay;
    } else {
      require(decay == 0, "SparseAdam has no weight_decay; give that group another optimizer");
    }
  };
  std::visit(set, optimizer);
}

void checkOptions(const TrainingOptions& options) {
  const std::string& precision = options.optimizer_precision;
  require(precision == "float32" || precision == "bfloat16" || precision == "int8",
          "optimizer_precision must be 'float32', 'bfloat16' or 'int8', not '{}'", precision);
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
      lr_(rateOf(options.optimizer.value_or(Optimizer()))),
      precision_(options.optimizer_precision),
      clipNorm_(options.clip_norm),
      average_(options.average),
      groups_{{options.optimizer.value_or(Optimizer())}},
      groupOf_(weights.size(), 0),
      shards_(weights.size()) {
  checkOptions(options);
  formGroups(file, options);
  for (const Group& group : groups_) train::validate(group.optimizer);
  spareVectorsFromMuon();
  if (std::ranges::any_of(groups_, train::goesByRows, &Group::optimizer))
    tables_ = onnx::lookupTables(file);
  spareDenseWeightsFromSparseAdam();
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
    Group group{given.optimizer.value_or(options.optimizer.value_or(Optimizer())), given.lr,
                given.lr_scale};
    require(!std::holds_alternative<LBFGS>(group.optimizer) &&
                !std::holds_alternative<LBFGS>(groups_[0].optimizer),
            "LBFGS cannot go with groups: it moves all weights along one direction");
    if (given.optimizer && !given.lr) group.lr = rateOf(*given.optimizer);
    if (given.weight_decay) setDecay(group.optimizer, *given.weight_decay);
    const std::set<std::string> members = matcher.match(given.weights, "groups");
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (groupOf_[i] == 0 && members.contains(weights_[i].name)) groupOf_[i] = groups_.size();
    }
    groups_.push_back(std::move(group));
  }
}

std::vector<std::string> OptimizerStep::regroup(
    FunctionRef<std::optional<Optimizer>(size_t)> other) {
  std::map<size_t, size_t> substitutes;
  std::vector<std::string> moved;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const std::optional<Optimizer> optimizer = other(i);
    if (!optimizer) continue;
    const auto [substitute, isNew] = substitutes.try_emplace(groupOf_[i], groups_.size());
    if (isNew) {
      Group group = groups_[groupOf_[i]];
      group.optimizer = *optimizer;
      groups_.push_back(std::move(group));
    }
    groupOf_[i] = substitute->second;
    moved.push_back(weights_[i].name);
  }
  return moved;
}

void OptimizerStep::spareDenseWeightsFromSparseAdam() {
  bool hasTable = false;
  const std::vector<std::string> spared = regroup([&](size_t i) -> std::optional<Optimizer> {
    const auto* sparse = std::get_if<SparseAdam>(&optimizerOf(i));
    if (sparse == nullptr) return std::nullopt;
    if (!tables_.contains(weights_[i].name))
      return Adam{.betas = sparse->betas, .eps = sparse->eps};
    hasTable = true;
    return std::nullopt;
  });
  if (hasTable || spared.empty()) return;
  runtime_.warn(
      "SparseAdam is given no table that is only looked up, so Adam updates all rows of " +
      quotedList(spared, 6));
}

void OptimizerStep::spareVectorsFromMuon() {
  const std::vector<std::string> spared = regroup([&](size_t i) -> std::optional<Optimizer> {
    const auto* muon = std::get_if<Muon>(&optimizerOf(i));
    if (muon == nullptr || weights_[i].shape.size() == 2) return std::nullopt;
    return AdamW{.weight_decay = muon->weight_decay};
  });
  if (spared.empty()) return;
  runtime_.warn("Muon takes matrices alone, so AdamW updates these weights at its rate: " +
                quotedList(spared, 6) + "; give them a group to choose otherwise");
}

std::optional<Compact> OptimizerStep::formatOf(size_t i, const std::string& slot) const {
  if (precision_ == "float32" || weights_[i].keptType() != DType::float32) return std::nullopt;
  const auto* rms = std::get_if<RMSprop>(&optimizerOf(i));
  require(rms == nullptr || !rms->centered,
          "a centered RMSprop divides by the difference of two averages, which rounding would "
          "swamp; it needs optimizer_precision 'float32'");
  // Rows that are updated apart cannot share the exponent of a block.
  const bool byRows = tables_.contains(weights_[i].name) && train::goesByRows(optimizerOf(i));
  if (precision_ == "bfloat16" || byRows) return Compact::bfloat16;
  return train::holdsSizes(slot) ? Compact::unsigned8 : Compact::signed8;
}

const CompactSlot* OptimizerStep::compactIn(const std::string& key) const {
  const auto found = compactPlaces_.find(key);
  return found != compactPlaces_.end() ? &compact_[found->second] : nullptr;
}

// The seed has no part in them: it differs between ranks, whose state must stay the same.
Value OptimizerStep::saltsIn(const TraceContext& context) const {
  if (compact_.empty()) return {};
  Tensor streams(DType::int64, {std::ssize(compact_)});
  std::ranges::transform(compact_, streams.mutable_values<int64_t>().begin(), &CompactSlot::stream);
  return ops::hashed(ops::hashed(updatesIn(context)) + context.graph.constant(streams));
}

void OptimizerStep::addSlots(size_t i, std::optional<comm::Range> shard) {
  const Variable& weight = weights_[i];
  const Tensor kept = runtime_.state.at(weight.key());
  if (average_) runtime_.state[weight.key(kAverage)] = Tensor::copy_of(kept);
  const Ints shape = shard ? Ints{shard->size()} : kept.shape();
  for (const std::string& slot : train::slotsOf(optimizerOf(i))) {
    if (const std::optional<Compact> format = formatOf(i, slot)) {
      compactPlaces_[weight.key(slot)] = std::ssize(compact_);
      compact_.push_back({weight.key(slot), *format});
      compact_.back().addTo(runtime_, shape);
    } else {
      runtime_.state[weight.key(slot)] = runtime_.zeros(kept.dtype(), shape);
    }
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
  const Optimizer& optimizer = optimizerOf(i);
  return !std::holds_alternative<LAMB>(optimizer) && !std::holds_alternative<Muon>(optimizer) &&
         !isSparseAdam(i);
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
  std::vector<std::string> slots = train::slotsOf(optimizerOf(i));
  if (average_) slots.emplace_back(kAverage);
  return slots;
}

Values OptimizerStep::lookupsBy(const TraceContext& context, Value loss,
                                FunctionRef<bool(size_t)> wanted) const {
  Values tables(weights_.size());
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (tables_.contains(weights_[i].name) && wanted(i))
      tables[i] = context.state(weights_[i].key());
  }
  return lookupsOf(loss, tables);
}

Values OptimizerStep::marked(const TraceContext& context, Value loss, Values gradients) const {
  const Values lookups = lookupsBy(context, loss, [&](size_t i) { return isSparseAdam(i); });
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (lookups[i]) gradients[i] = withRowsMarked(gradients[i], lookups[i]);
  }
  return gradients;
}

Values OptimizerStep::addUpdatesBy(const TraceContext& context, Value loss, Values gradients,
                                   Outputs& outputs) const {
  const Values lookups =
      lookupsBy(context, loss, [&](size_t i) { return train::goesByRows(optimizerOf(i)); });
  Values once = gradients;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!lookups[i]) continue;
    gradients[i] = ops::takeRows(once[i], lookups[i]);
    if (clipNorm_) once[i] = countedOnce(gradients[i], once[i], lookups[i]);
  }
  addChanges(context, gradients, lookups,
             clipNorm_ ? train::squaredNorm(context.graph, once) : Value(), outputs);
  return gradients;
}

void OptimizerStep::addUpdates(const TraceContext& context, Values gradients, Outputs& outputs,
                               Value squaredNorm) const {
  if (clipNorm_ && !squaredNorm) squaredNorm = train::squaredNorm(context.graph, gradients);
  addChanges(context, std::move(gradients), Values(weights_.size()), squaredNorm, outputs);
}

void OptimizerStep::addChanges(const TraceContext& context, Values gradients, const Values& lookups,
                               Value squaredNorm, Outputs& outputs) const {
  Tensor reached = Tensor::zeros(DType::float64, {std::ssize(weights_)});
  std::ranges::transform(gradients, reached.mutable_values<double>().begin(),
                         [](Value g) { return g ? 1 : 0; });
  const Value steps = context.state(kSteps);
  outputs.update(steps, steps + context.graph.constant(reached));
  gradients = shardsOf(std::move(gradients));
  const Values clipped =
      clipNorm_ ? train::clipByNorm(gradients, squaredNorm, *clipNorm_) : gradients;
  const Value count = ops::cast(updatesIn(context), DType::float64), salts = saltsIn(context);
  for (size_t i = 0; i < weights_.size(); ++i) {
    Value weight = ownPart(context, i, "weight");
    if (gradients[i]) {
      Change change{clipped[i], lookups[i], {}, salts};
      if (isSparseAdam(i)) {
        change.isLookedUp =
            lookups[i] ? timesLookedUp(weight, lookups[i]) > 0 : nonZeroRows(gradients[i]);
      }
      weight = addChange(context, i, change, outputs);
    }
    if (!average_ || weight.count() == 0) continue;
    const Value average = ownPart(context, i, kAverage);
    outputs.update(average, train::nextAverage(*average_, count, average, weight));
  }
}

Value OptimizerStep::addChange(const TraceContext& context, size_t i, const Change& change,
                               Outputs& outputs) const {
  Values whole = {ownPart(context, i, "weight")};
  std::vector<Compact> formats;
  const std::vector<std::string> slots = train::slotsOf(optimizerOf(i));
  for (const std::string& slot : slots) {
    const std::string key = weights_[i].key(slot);
    const CompactSlot* compact = compactIn(key);
    if (compact != nullptr) formats.push_back(compact->format);
    for (const std::string& part : compact != nullptr ? compact->keys() : std::vector{key})
      whole.push_back(context.state(part));
  }
  Values state = whole;
  if (change.indices) {
    for (Value& tensor : state) tensor = ops::takeRows(tensor, change.indices);
  }
  const train::Clock clock{context.state(rateKey(groupOf_[i])),
                           ops::unsqueeze(context.state(kSteps), {1}), static_cast<int64_t>(i)};
  const auto update = [&](const Values& wide) {
    return train::update(optimizerOf(i), clock, wide, change.gradient,
                         turned_.contains(weights_[i].name));
  };
  const auto ownSalts = [&] {
    const int64_t first = compactPlaces_.at(weights_[i].key(slots[0]));
    return ops::sliceAxis(change.salts, 0, first, std::ssize(slots));
  };
  Values next =
      formats.empty() ? update(state) : ops::updateCompactly(update, state, formats, ownSalts());
  for (size_t j = 0; j < whole.size(); ++j) {
    if (change.isLookedUp) next[j] = ops::select(change.isLookedUp, next[j], state[j]);
    if (change.indices) next[j] = ops::putRows(whole[j], change.indices, next[j]);
    outputs.update(whole[j], next[j]);
  }
  return next[0];
}

Value OptimizerStep::ownPart(const TraceContext& context, size_t i, const std::string& slot) const {
  const std::string key = weights_[i].key(slot);
  return context.state(shards_[i] ? shardKey(key) : key);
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
