#include "train/optimizers.hpp"

#include <cmath>

#include "ops/ops.hpp"

namespace regrad::train {
namespace {

using namespace ops;
using Names = std::vector<std::string>;

void requireNonNegative(std::string_view name, double value) {
  require(value >= 0 && std::isfinite(value), "{} must be a finite number, at least 0, not {}",
          name, value);
}

void requireShare(std::string_view name, double value) {
  require(value >= 0 && value <= 1, "{} must be from 0 to 1, not {}", name, value);
}

void requireCount(std::string_view name, int64_t value) {
  require(value >= 1 && value <= INT32_MAX, "{} must be from 1 to {}, not {}", name, INT32_MAX,
          value);
}

/// A setting has one meaning, whichever optimizer it belongs to.
template <class Settings>
void checkSettings(const Settings& s) {
  if constexpr (requires { s.weight_decay; }) requireNonNegative("weight_decay", s.weight_decay);
  if constexpr (requires { s.eps; }) requireNonNegative("eps", s.eps);
  if constexpr (requires { s.momentum; }) requireNonNegative("momentum", s.momentum);
  if constexpr (requires { s.rho; }) requireShare("rho", s.rho);
  if constexpr (requires { s.alpha; }) requireShare("alpha", s.alpha);
  if constexpr (requires { s.betas; }) {
    for (const double beta : s.betas) {
      require(beta >= 0 && beta < 1, "betas must be at least 0 and below 1, not {}", beta);
    }
  }
  if constexpr (std::same_as<Settings, SGD>) {
    requireNonNegative("dampening", s.dampening);
    require(!s.nesterov || (s.momentum > 0 && s.dampening == 0),
            "nesterov needs a momentum above 0, and no dampening");
  } else if constexpr (std::same_as<Settings, Adagrad>) {
    requireNonNegative("lr_decay", s.lr_decay);
    requireNonNegative("initial_accumulator_value", s.initial_accumulator_value);
  } else if constexpr (std::same_as<Settings, Muon>) {
    require(s.ns_steps >= 0 && s.ns_steps < 100, "ns_steps must be from 0 to 99, not {}",
            s.ns_steps);
    require(s.adjust_lr_fn == "original" || s.adjust_lr_fn == "match_rms_adamw",
            "adjust_lr_fn must be 'original' or 'match_rms_adamw', not '{}'", s.adjust_lr_fn);
    for (const double c : s.ns_coefficients)
      require(std::isfinite(c), "ns_coefficients hold {}", c);
  } else if constexpr (std::same_as<Settings, LBFGS>) {
    requireCount("max_iter", s.max_iter);
    requireCount("max_eval", s.max_eval.value_or(1));
    requireCount("history_size", s.history_size);
    requireNonNegative("tolerance_grad", s.tolerance_grad);
    requireNonNegative("tolerance_change", s.tolerance_change);
    const std::string search = s.line_search_fn.value_or("strong_wolfe");
    require(search == "strong_wolfe", "line_search_fn must be 'strong_wolfe' or left out, not '{}'",
            search);
  }
}

Names adamSlots(bool amsgrad) {
  return amsgrad ? Names{"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}
                 : Names{"exp_avg", "exp_avg_sq"};
}

Names slots(const SGD& sgd) { return sgd.momentum > 0 ? Names{"momentum"} : Names{}; }
Names slots(const Adam& adam) { return adamSlots(adam.amsgrad); }
Names slots(const AdamW& adam) { return adamSlots(adam.amsgrad); }
Names slots(const SparseAdam& /*adam*/) { return adamSlots(false); }
Names slots(const LAMB& /*lamb*/) { return adamSlots(false); }
Names slots(const Adamax& /*adamax*/) { return {"exp_avg", "exp_inf"}; }
Names slots(const Adagrad& /*adagrad*/) { return {"sum"}; }
Names slots(const Adadelta& /*adadelta*/) { return {"square_avg", "acc_delta"}; }
Names slots(const Muon& /*muon*/) { return {"momentum"}; }
Names slots(const LBFGS& /*lbfgs*/) { return {}; }
Names slots(const RMSprop& rms) {
  Names names = {"square_avg"};
  if (rms.centered) names.emplace_back("grad_avg");
  if (rms.momentum > 0) names.emplace_back("momentum");
  return names;
}

/// This weight's row of a table that has one for each weight, or one for all.
Value ownRow(const Clock& clock, Value table, DType dtype) {
  table = cast(table, dtype);
  return table.rank() == 0 || table.dim(0) == 1 ? table : sliceAxis(table, 0, clock.weight, 1);
}

/// Applies a fused update. Its coefficients are worked out in float64, once for all weights.
Values fused(const Primitive& op, const Clock& clock, Values operands, Value gradient,
             const std::vector<Operand>& coefficients) {
  Graph& graph = gradient.graph();
  Values list;
  for (const Operand& c : coefficients) {
    list.push_back(
        broadcast(c.value ? c.value : graph.scalar(c.number, DType::float64), clock.step.shape()));
  }
  const Value row = ownRow(clock, concat(list, 1), gradient.dtype());
  operands.insert(operands.end(), {gradient, reshape(row, {row.dim(1)})});
  return graph.add(op, operands);
}

/// `x` times a float64 scalar.
Value scaled(Value factor, Value x) { return cast(factor, x.dtype()) * x; }
/// This weight's element of `numbers`, as a scalar of the type of `like`.
Value own(const Clock& clock, Value numbers, Value like) {
  return reshape(ownRow(clock, numbers, like.dtype()), {});
}
Value decayed(Value g, Value w, double decay) { return decay > 0 ? g + w * decay : g; }
Value moved(Value average, Value x, double kept) { return average * kept + x * (1 - kept); }
/// What corrects such an average for having started at zero.
Value filled(double kept, const Clock& clock) { return 1 - pow(kept, clock.step + 1); }
Value norm(Value x) { return sqrt(total(square(x))); }

Values step(const SGD& sgd, const Clock& clock, Values state, Value g) {
  const Value lr = clock.lr;
  if (sgd.momentum == 0) return {state[0] - scaled(lr, decayed(g, state[0], sgd.weight_decay))};
  // The first gradient starts the momentum undamped.
  const Value admitted = 1 - minimum(clock.step, 1) * sgd.dampening;
  return fused(kMomentumUpdate, clock, std::move(state), g,
               {sgd.weight_decay, sgd.momentum, admitted, sgd.nesterov ? lr * sgd.momentum : lr,
                sgd.nesterov ? Operand(lr) : Operand(0)});
}

// (m / a) / (sqrt(v / b) + eps) = (sqrt(b) / a) m / (sqrt(v) + eps sqrt(b)),
// where a and b correct the two averages for having started at zero.
Values step(const AdamW& adam, const Clock& clock, Values state, Value g) {
  const auto [beta1, beta2] = adam.betas;
  const Value a = filled(beta1, clock);
  const Value rootB = sqrt(filled(beta2, clock));
  const Value kept = 1 - clock.lr * adam.weight_decay;
  const Value rate = clock.lr * rootB / a;
  const Value eps = rootB * adam.eps;
  if (!adam.amsgrad) {
    return fused(kAdamUpdate, clock, std::move(state), g,
                 {beta1, 1 - beta1, beta2, 1 - beta2, kept, rate, eps});
  }
  const Value m = moved(state[1], g, beta1);
  const Value v = moved(state[2], square(g), beta2);
  const Value most = maximum(state[3], v);
  return {scaled(kept, state[0]) - own(clock, rate, g) * (m / (sqrt(most) + own(clock, eps, g))), m,
          v, most};
}

Values step(const Adam& adam, const Clock& clock, const Values& state, Value g) {
  const AdamW plain{
      .betas = adam.betas, .eps = adam.eps, .weight_decay = 0, .amsgrad = adam.amsgrad};
  return step(plain, clock, state, decayed(g, state[0], adam.weight_decay));
}

// Unlike Adam, it adds eps before it corrects the average of the squares.
Values step(const SparseAdam& adam, const Clock& clock, Values state, Value g) {
  const auto [beta1, beta2] = adam.betas;
  const Value rate = clock.lr * sqrt(filled(beta2, clock)) / filled(beta1, clock);
  return fused(kAdamUpdate, clock, std::move(state), g,
               {beta1, 1 - beta1, beta2, 1 - beta2, 1, rate, adam.eps});
}

Values step(const Adamax& adamax, const Clock& clock, const Values& state, Value g) {
  g = decayed(g, state[0], adamax.weight_decay);
  const Value m = moved(state[1], g, adamax.betas[0]);
  const Value u = maximum(state[2] * adamax.betas[1], abs(g) + adamax.eps);
  return {state[0] - own(clock, clock.lr / filled(adamax.betas[0], clock), g) * (m / u), m, u};
}

Values step(const Adagrad& adagrad, const Clock& clock, const Values& state, Value g) {
  g = decayed(g, state[0], adagrad.weight_decay);
  const Value squares = state[1] + square(g);
  const Value size = sqrt(squares + adagrad.initial_accumulator_value) + adagrad.eps;
  const Value rate = own(clock, clock.lr / (1 + clock.step * adagrad.lr_decay), g);
  return {state[0] - rate * (g / size), squares};
}

Values step(const Adadelta& adadelta, const Clock& clock, const Values& state, Value g) {
  g = decayed(g, state[0], adadelta.weight_decay);
  const Value v = moved(state[1], square(g), adadelta.rho);
  const Value delta = sqrt(state[2] + adadelta.eps) / sqrt(v + adadelta.eps) * g;
  return {state[0] - scaled(clock.lr, delta), v, moved(state[2], square(delta), adadelta.rho)};
}

Values step(const RMSprop& rms, const Clock& clock, Values state, Value g) {
  g = decayed(g, state[0], rms.weight_decay);
  Value variance = state[1] = moved(state[1], square(g), rms.alpha);
  if (rms.centered) {
    state[2] = moved(state[2], g, rms.alpha);
    // Under a steady gradient, rounding can take the difference below zero.
    variance = maximum(variance - square(state[2]), 0);
  }
  Value change = g / (sqrt(variance) + rms.eps);
  if (rms.momentum > 0) change = state.back() = state.back() * rms.momentum + change;
  state[0] = state[0] - scaled(clock.lr, change);
  return state;
}

Values step(const LAMB& lamb, const Clock& clock, const Values& state, Value g) {
  const auto [beta1, beta2] = lamb.betas;
  const Value w = state[0];
  const Value m = moved(state[1], g, beta1);
  const Value v = moved(state[2], square(g), beta2);
  const Value size = sqrt(own(clock, 1 / filled(beta2, clock), g) * v) + lamb.eps;
  const Value change =
      decayed(own(clock, 1 / filled(beta1, clock), g) * m / size, w, lamb.weight_decay);
  const Value trust = select((norm(w) > 0) & (norm(change) > 0), norm(w) / norm(change), 1);
  return {w - scaled(clock.lr, trust) * change, m, v};
}

Value coarse(Value x) { return cast(cast(x, DType::bfloat16), DType::float32); }

/// Newton-Schulz steps that bring all singular values near 1, in bfloat16 as PyTorch takes them.
Value orthogonalized(const Muon& muon, Value matrix) {
  const auto [a, b, c] = muon.ns_coefficients;
  const bool tall = matrix.dim(0).get() > matrix.dim(1).get();
  Value x = coarse(matrix);
  x = coarse(x / maximum(coarse(norm(x)), muon.eps));
  if (tall) x = transposeMatrix(x);
  for (int64_t i = 0; i < muon.ns_steps; ++i) {
    const Value gram = coarse(matmul(x, transposeMatrix(x)));
    x = coarse(a * x + matmul(coarse(b * gram + c * matmul(gram, gram)), x));
  }
  return cast(tall ? transposeMatrix(x) : x, matrix.dtype());
}

Values step(const Muon& muon, const Clock& clock, const Values& state, Value g) {
  const auto rows = static_cast<double>(g.dim(0).get());
  const auto columns = static_cast<double>(g.dim(1).get());
  const double gain = muon.adjust_lr_fn == "original" ? std::sqrt(std::max(1.0, rows / columns))
                                                      : 0.2 * std::sqrt(std::max(rows, columns));
  const Value m = moved(state[1], g, muon.momentum);
  const Value change = orthogonalized(muon, muon.nesterov ? moved(m, g, muon.momentum) : m);
  return {scaled(1 - clock.lr * muon.weight_decay, state[0]) - scaled(clock.lr * gain, change), m};
}

Values step(const LBFGS& /*lbfgs*/, const Clock& /*clock*/, const Values& /*state*/, Value /*g*/) {
  fail(
      "LBFGS evaluates the loss many times in a step, so it cannot take given gradients; use step");
}

}  // namespace

void validate(const Optimizer& optimizer) {
  std::visit([](const auto& settings) { checkSettings(settings); }, optimizer);
}

std::vector<std::string> slotsOf(const Optimizer& optimizer) {
  return std::visit([](const auto& settings) { return slots(settings); }, optimizer);
}

bool holdsSizes(const std::string& slot) {
  return slot != "momentum" && slot != "exp_avg" && slot != "grad_avg";
}

bool goesByRows(const Optimizer& optimizer) {
  if (const auto* sgd = std::get_if<SGD>(&optimizer))
    return sgd->momentum == 0 && sgd->weight_decay == 0;
  if (const auto* adagrad = std::get_if<Adagrad>(&optimizer)) {
    // Otherwise a row that has never had a gradient moves by 0 / 0.
    const bool hasFloor = adagrad->eps > 0 || adagrad->initial_accumulator_value > 0;
    return adagrad->weight_decay == 0 && hasFloor;
  }
  return std::holds_alternative<SparseAdam>(optimizer);
}

Values update(const Optimizer& optimizer, const Clock& clock, Values state, Value gradient,
              bool isTurned) {
  // No other optimizer tells rows from columns.
  if (isTurned && std::holds_alternative<Muon>(optimizer)) {
    std::ranges::transform(state, state.begin(), transposeMatrix);
    state = update(optimizer, clock, state, transposeMatrix(gradient));
    std::ranges::transform(state, state.begin(), transposeMatrix);
    return state;
  }
  return std::visit(
      [&](const auto& settings) { return step(settings, clock, std::move(state), gradient); },
      optimizer);
}

Value squaredNorm(Graph& graph, const Values& gradients) {
  Values squares;
  for (const Value g : gradients) {
    if (g) squares.push_back(reshape(cast(total(square(g)), DType::float64), {1}));
  }
  return squares.empty() ? graph.scalar(0, DType::float64) : total(concat(squares, 0));
}

Values clipByNorm(Values gradients, Value square, double limit) {
  // The small term is PyTorch's.
  const Value factor = minimum(limit / (sqrt(square) + 1e-6), 1);
  for (Value& g : gradients) {
    if (g) g = scaled(factor, g);
  }
  return gradients;
}

Value nextAverage(const Average& settings, Value step, Value average, Value weight) {
  const Value earlier = maximum(step - settings.start, 0);
  const Value kept =
      settings.decay ? minimum(earlier, 1) * *settings.decay : earlier / (earlier + 1);
  return weight + scaled(kept, average - weight);
}

}  // namespace regrad::train
