#include "onnx/lower/lowerings/common.hpp"

// The optimizers of ai.onnx.preview.training. Their inputs are the rate, the number of the step,
// all the weights, all their gradients, and then each kind of state for all of them. Their outputs
// are the same without the first two and the gradients.

namespace regrad::onnx {
namespace {

/// What the update of one weight starts from.
struct Step {
  Value rate;
  Value number;  ///< as float64
  Value weight;
  Value gradient;  ///< with that of the L2 penalty
  Values state;
};

/// `Update` gives the new weight, and then the new `States` tensors of state.
template <size_t States, Values (*Update)(const OnnxNode&, const Step&)>
Values eachWeight(const OnnxNode& node) {
  const size_t tensors = node.inputs().size() - 2;
  const size_t weights = tensors / (2 + States);
  require(weights > 0 && tensors % (2 + States) == 0,
          "it needs {} tensors for each weight, but has {} in all", 2 + States, tensors);
  Values results(weights * (1 + States));
  for (size_t i = 0; i < weights; ++i) {
    const Value weight = node.input(2 + i);
    const auto operand = [&](size_t kind) { return node.input(2 + kind * weights + i); };
    Step step{cast(node.scalarInput(0), weight.dtype()),
              cast(node.scalarInput(1), DType::float64),
              weight,
              operand(1) + node.real("norm_coefficient") * weight,
              {}};
    for (size_t kind = 0; kind < States; ++kind) step.state.push_back(operand(2 + kind));
    const Values updated = Update(node, step);
    for (size_t kind = 0; kind <= States; ++kind) results[kind * weights + i] = updated[kind];
  }
  return results;
}

Values adam(const OnnxNode& node, const Step& step) {
  const double alpha = node.real("alpha", 0.9F), beta = node.real("beta", 0.999F);
  const Value mean = alpha * step.state[0] + (1 - alpha) * step.gradient;
  const Value power = beta * step.state[1] + (1 - beta) * square(step.gradient);
  const Value t = step.number;
  const Value correction = select(t > 0, sqrt(1 - pow(beta, t)) / (1 - pow(alpha, t)), 1);
  const Value rate = step.rate * cast(correction, mean.dtype());
  const Value moved = step.weight - rate * mean / (sqrt(power) + node.real("epsilon", 1e-6F));
  return {(1 - node.real("norm_coefficient_post")) * moved, mean, power};
}

Values adagrad(const OnnxNode& node, const Step& step) {
  const Value power = step.state[0] + square(step.gradient);
  const Value rate = step.rate / cast(1 + step.number * node.real("decay_factor"), power.dtype());
  return {step.weight - rate * step.gradient / (sqrt(power) + node.real("epsilon", 1e-6F)), power};
}

Values momentum(const OnnxNode& node, const Step& step) {
  const double alpha = node.real("alpha");
  const Value damped = select(step.number > 0, node.real("beta") * step.gradient, step.gradient);
  const Value velocity = alpha * step.state[0] + damped;
  const bool looksAhead = node.choice("mode", {"standard", "nesterov"}) == 1;
  const Value direction = looksAhead ? step.gradient + alpha * velocity : velocity;
  return {step.weight - step.rate * direction, velocity};
}

constexpr std::string_view kOperands = "R int64 T* -> * | R: float32 float64 | T: float32 float64";

constexpr Op kOps[] = {
    {"ai.onnx.preview.training.Adam", 1, eachWeight<2, adam>, kOperands,
     "alpha:float beta:float epsilon:float norm_coefficient:float norm_coefficient_post:float"},
    {"ai.onnx.preview.training.Adagrad", 1, eachWeight<1, adagrad>, kOperands,
     "decay_factor:float epsilon:float norm_coefficient:float"},
    {"ai.onnx.preview.training.Momentum", 1, eachWeight<1, momentum>, kOperands,
     "alpha:float! beta:float! mode:string! norm_coefficient:float!"},
};

}  // namespace

OpTable optimizerOps() { return kOps; }

}  // namespace regrad::onnx
