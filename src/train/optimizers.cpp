#include "train/optimizers.hpp"

#include <cmath>

#include "ops/ops.hpp"

namespace regrad::train {
namespace {

using namespace ops;

void requireNonNegative(std::string_view name, double value) {
  require(value >= 0 && std::isfinite(value), "{} must be a finite number, at least 0, not {}",
          name, value);
}

void checkSettings(const SGD& sgd) {
  requireNonNegative("momentum", sgd.momentum);
  requireNonNegative("dampening", sgd.dampening);
  requireNonNegative("weight_decay", sgd.weight_decay);
  require(!sgd.nesterov || (sgd.momentum > 0 && sgd.dampening == 0),
          "nesterov needs a momentum above 0, and no dampening");
}

void checkSettings(const AdamW& adam) {
  for (const double beta : adam.betas) {
    require(beta >= 0 && beta < 1, "betas must be at least 0 and below 1, not {}", beta);
  }
  requireNonNegative("eps", adam.eps);
  requireNonNegative("weight_decay", adam.weight_decay);
}

std::vector<std::string> slots(const SGD& sgd) {
  return sgd.momentum > 0 ? std::vector<std::string>{"momentum"} : std::vector<std::string>{};
}

std::vector<std::string> slots(const AdamW& /*adam*/) { return {"exp_avg", "exp_avg_sq"}; }

/// Applies a fused update. Its coefficients are worked out in float64, once for all weights.
Values fused(const Primitive& op, Values operands, Value gradient,
             const std::vector<Operand>& coefficients) {
  Graph& graph = gradient.graph();
  Values list;
  for (const Operand& c : coefficients) {
    list.push_back(reshape(c.value ? c.value : graph.scalar(c.number, DType::float64), {1}));
  }
  operands.insert(operands.end(), {gradient, cast(concat(list, 0), gradient.dtype())});
  return graph.add(op, std::move(operands));
}

Values step(const SGD& sgd, const Clock& clock, Values state, Value g) {
  const Value lr = clock.lr;
  if (sgd.momentum == 0) {
    const Value w = state[0];
    return {w - cast(lr, w.dtype()) * (sgd.weight_decay > 0 ? g + w * sgd.weight_decay : g)};
  }
  // The first gradient starts the momentum undamped.
  const Value admitted = 1 - minimum(clock.step, 1) * sgd.dampening;
  return fused(kMomentumUpdate, std::move(state), g,
               {sgd.weight_decay, sgd.momentum, admitted, sgd.nesterov ? lr * sgd.momentum : lr,
                sgd.nesterov ? Operand(lr) : Operand(0)});
}

// (m / a) / (sqrt(v / b) + eps) = (sqrt(b) / a) m / (sqrt(v) + eps sqrt(b)),
// where a and b correct the two averages for having started at zero.
Values step(const AdamW& adam, const Clock& clock, Values state, Value g) {
  const auto [beta1, beta2] = adam.betas;
  const Value a = 1 - pow(beta1, clock.step + 1);
  const Value rootB = sqrt(1 - pow(beta2, clock.step + 1));
  return fused(kAdamUpdate, std::move(state), g,
               {beta1, 1 - beta1, beta2, 1 - beta2, 1 - clock.lr * adam.weight_decay,
                clock.lr * rootB / a, rootB * adam.eps});
}

}  // namespace

void validate(const Optimizer& optimizer) {
  std::visit([](const auto& settings) { checkSettings(settings); }, optimizer);
}

std::vector<std::string> slotsOf(const Optimizer& optimizer) {
  return std::visit([](const auto& settings) { return slots(settings); }, optimizer);
}

Values update(const Optimizer& optimizer, const Clock& clock, Values state, Value gradient) {
  return std::visit(
      [&](const auto& settings) { return step(settings, clock, std::move(state), gradient); },
      optimizer);
}

}  // namespace regrad::train
