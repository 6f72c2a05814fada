#include "trainer/accumulator.hpp"

#include "ops/ops.hpp"

namespace regrad {
namespace {

std::vector<std::string> slotsFor(size_t terms) {
  std::vector<std::string> slots(terms);
  for (size_t term = 0; term < terms; ++term) slots[term] = fmt::format("gradient{}", term);
  return slots;
}

}  // namespace

Accumulator::Accumulator(Runtime& runtime, std::unique_ptr<GradientSink> next, size_t terms)
    : GradientSink(*next),
      runtime_(runtime),
      next_(std::move(next)),
      slots_(slotsFor(terms)),
      flush_(runtime, gradientRules(weights_), [this](TraceContext& c) { return traceFlush(c); }) {
  for (const Variable& weight : weights_) {
    for (const std::string& slot : slots_) {
      runtime.state[weight.key(slot)] = Tensor::zeros(weight.keptType(), weight.keptShape());
    }
  }
  runtime.state[kCounts] = Tensor::zeros(DType::float64, {std::ssize(slots_)});
  runtime.state[kReached] = Tensor::zeros(DType::boolean, {std::ssize(weights_)});
}

std::vector<Values> Accumulator::addStep(const TraceContext& context, const train::LossValues& loss,
                                         FunctionRef<Values(Value)> gradientsOf,
                                         Outputs& outputs) const {
  std::vector<Values> lists;
  lists.reserve(loss.parts.size());
  for (const train::LossValues::Part& part : loss.parts) lists.push_back(gradientsOf(part.loss));
  Tensor reached = Tensor::zeros(DType::boolean, {std::ssize(weights_)});
  Values counts;
  for (const auto& [part, count, divisor] : loss.parts) {
    const Values gradients = optimizer_.marked(context, part, lists[counts.size()]);
    for (size_t i = 0; i < weights_.size(); ++i) {
      const Value g = gradients[i];
      if (!g) continue;
      const Value sum = context.state(weights_[i].key(slots_[counts.size()]));
      outputs.update(sum, sum + (count ? g * ops::cast(divisor ? divisor : count, g.dtype()) : g));
      reached.mutable_values<bool>()[i] = true;
    }
    counts.push_back(
        ops::reshape(ops::cast(count ? count : context.graph.scalar(0), DType::float64), {1}));
  }
  outputs.update(context.state(kCounts), context.state(kCounts) + ops::concat(counts, 0));
  outputs.update(context.state(kReached),
                 context.state(kReached) | context.graph.constant(reached));
  return lists;
}

Outputs Accumulator::traceFlush(const TraceContext& context) const {
  const Value counts = sum(context, "counts", context.state(kCounts));
  const Value divisors = ops::select(counts > 0, counts, 1);
  Values gradients(weights_.size());
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!context.feed.contains(weights_[i].name)) continue;
    for (int64_t term = 0; term < std::ssize(slots_); ++term) {
      const Value sum = context.state(weights_[i].key(slots_[term]));
      const Value divisor = ops::reshape(ops::sliceAxis(divisors, 0, term, 1), {});
      const Value mean = sum / ops::cast(divisor, sum.dtype());
      gradients[i] = term == 0 ? mean : gradients[i] + mean;
    }
  }
  Outputs outputs;
  add(context, Purpose::flush, gradients, outputs);
  return outputs;
}

Plans Accumulator::flush() {
  Feed reached;
  for (size_t i = 0; const bool isReached : runtime_.state.at(kReached).values<bool>()) {
    const Variable& weight = weights_[i++];
    if (isReached) reached[weight.name] = runtime_.state.like(weight.key(slots_[0]));
  }
  GradientRun update = run(Purpose::flush, reached.empty() ? nullptr : &flush_, reached, "");
  commit(update);
  clear();
  return update.plans;
}

void Accumulator::clear() {
  for (const Variable& weight : weights_) {
    for (const std::string& slot : slots_) runtime_.state.zero(weight.key(slot));
  }
  runtime_.state.zero(kCounts);
  runtime_.state.zero(kReached);
}

}  // namespace regrad
