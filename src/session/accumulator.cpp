#include "session/accumulator.hpp"

#include "ops/ops.hpp"

namespace regrad::session {
namespace {

std::vector<std::string> slotsFor(size_t terms) {
  std::vector<std::string> slots(terms);
  for (size_t term = 0; term < terms; ++term) slots[term] = fmt::format("gradient{}", term);
  return slots;
}

}  // namespace

Accumulator::Accumulator(Engine& engine, const std::vector<Variable>& weights, size_t terms)
    : engine_(engine), weights_(weights), slots_(slotsFor(terms)) {
  for (const Variable& weight : weights) {
    const Tensor& kept = engine.state.like(weight.key());
    for (const std::string& slot : slots_) {
      engine.state[weight.key(slot)] = Tensor::zeros(kept.dtype(), kept.shape());
    }
  }
  engine.state[kCounts] = Tensor::zeros(DType::float64, {std::ssize(slots_)});
  engine.state[kReached] = Tensor::zeros(DType::boolean, {std::ssize(weights)});
}

FeedRules Accumulator::rules() const {
  FeedRules rules;
  for (const Variable& weight : weights_) {
    const Tensor& kept = engine_.state.like(weight.key());
    rules.optional.push_back(
        {weight.key(slots_[0]), kept.dtype(), {kept.shape().begin(), kept.shape().end()}});
  }
  return rules;
}

void Accumulator::addBatch(const BuildContext& context, const std::vector<Share>& shares,
                           Recipe& recipe) const {
  auto& updates = recipe.computation.updates;
  Tensor reached = Tensor::zeros(DType::boolean, {std::ssize(weights_)});
  Values counts;
  for (const auto& [gradients, count, divisor] : shares) {
    for (size_t i = 0; i < weights_.size(); ++i) {
      const Value g = gradients[i];
      if (!g) continue;
      const Value sum = context.state(weights_[i].key(slots_[counts.size()]));
      updates.push_back({sum, sum + (count ? g * ops::cast(divisor, g.dtype()) : g)});
      reached.mutable_values<bool>()[i] = true;
    }
    counts.push_back(
        ops::reshape(ops::cast(count ? count : context.graph.scalar(0), DType::float64), {1}));
  }
  updates.push_back({context.state(kCounts), context.state(kCounts) + ops::concat(counts, 0)});
  updates.push_back(
      {context.state(kReached), context.state(kReached) | context.graph.constant(reached)});
}

Values Accumulator::means(const BuildContext& context, Value counts) const {
  const Value divisors = ops::select(counts > 0, counts, 1);
  Values gradients(weights_.size());
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!context.feed.contains(weights_[i].key(slots_[0]))) continue;
    for (int64_t term = 0; term < std::ssize(slots_); ++term) {
      const Value sum = context.state(weights_[i].key(slots_[term]));
      const Value divisor = ops::reshape(ops::sliceAxis(divisors, 0, term, 1), {});
      const Value mean = sum / ops::cast(divisor, sum.dtype());
      gradients[i] = term == 0 ? mean : gradients[i] + mean;
    }
  }
  return gradients;
}

Feed Accumulator::reached() const {
  Feed reached;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const std::string key = weights_[i].key(slots_[0]);
    if (engine_.state.at(kReached).values<bool>()[i]) reached[key] = engine_.state.like(key);
  }
  return reached;
}

void Accumulator::clear() {
  for (const Variable& weight : weights_) {
    for (const std::string& slot : slots_) engine_.state.zero(weight.key(slot));
  }
  engine_.state.zero(kCounts);
  engine_.state.zero(kReached);
}

}  // namespace regrad::session
