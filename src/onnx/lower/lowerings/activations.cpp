#include "onnx/lower/lowerings/activations.hpp"

#include "onnx/lower/lowerings/stable_forms.hpp"

namespace regrad::onnx {
namespace {

Value leakyReluOp(const OnnxNode& node) {
  return leakyRelu(node.input(0), node.real("alpha", 0.01F));
}

Value prelu(const OnnxNode& node) {
  const Value x = node.input(0);
  Value slope = node.input(1);
  // Before broadcasting came, a vector of slopes ran along the channels.
  if (node.opset() < 7 && slope.rank() == 1 && x.rank() > 1) slope = alongAxis(slope, 1, x.rank());
  requireBroadcastsTo("the slope", slope, x.shape());
  return leakyRelu(x, slope);
}

Value thresholdedReluOp(const OnnxNode& node) {
  return thresholdedRelu(node.input(0), node.real("alpha", 1));
}

Value eluOp(const OnnxNode& node) { return elu(node.input(0), node.real("alpha", 1)); }

Value selu(const OnnxNode& node) {
  return node.real("gamma", 1.05070102F) * elu(node.input(0), node.real("alpha", 1.67326319F));
}

Value celu(const OnnxNode& node) {
  const Value x = node.input(0);
  const double alpha = node.real("alpha", 1);
  return select(x > 0, x, alpha * expm1(select(x > 0, 0, x) / alpha));
}

Value hardSigmoidOp(const OnnxNode& node) {
  return hardSigmoid(node.input(0), node.real("alpha", 0.2F), node.real("beta", 0.5F));
}

Value hardSwish(Value x) { return x * hardSigmoid(x, 1.0 / 6, 0.5); }

Value mish(Value x) { return x * tanh(softplus(x)); }

Value swish(const OnnxNode& node, Value x) {
  const double alpha = node.real("alpha", 1);
  return alpha == 1 ? silu(x) : x * sigmoid(alpha * x);
}

Value geluOp(const OnnxNode& node, Value x) {
  return node.choice("approximate", {"none", "tanh"}) == 0 ? gelu(x) : tanhGelu(x);
}

/// The activation of the first input, as a gate on the second if there is one.
template <Value (*Activation)(const OnnxNode&, Value)>
Value gate(const OnnxNode& node) {
  const Value x = node.input(0);
  Value y = Activation(node, widened(x));
  if (node.input(1)) y = y * widened(expectShape(node.input(1), x.shape(), "the second input"));
  return cast(y, x.dtype());
}

Value shrink(const OnnxNode& node) {
  const Value x = asReal(node.input(0));
  const double bias = node.real("bias");
  const double lambda = node.real("lambd", 0.5F);
  return cast(select(x < -lambda, x + bias, select(x > lambda, x - bias, 0)),
              node.input(0).dtype());
}

Value hardmax(Value x, int64_t axis) {
  return cast(equal(iota(x.graph(), x.dim(axis), axis, x.rank()), argMax(x, axis)), x.dtype());
}

/// Before opset 13, all the axes from `axis` on count as one.
template <Value (*Function)(Value, int64_t)>
Value overAxis(const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = node.axis(node.opset() < 13 ? 1 : -1);
  if (node.opset() >= 13 || axis == x.rank() - 1) return Function(x, axis);
  return reshape(Function(flatten(x, axis), 1), x.shape());
}

constexpr Op kOps[] = {
    {"Relu", 1, plain<relu>, "T | T: floats bf16@13 signed@14"},
    {"LeakyRelu", 1, leakyReluOp, "T | T: floats bf16@16", "alpha:float"},
    {"PRelu", 1, prelu, "T T | T: floats wide@9 bf16@16"},
    {"ThresholdedRelu", 1, thresholdedReluOp, kFloat22, "alpha:float"},
    {"Elu", 1, eluOp, kFloat22, "alpha:float"},
    {"Selu", 1, selu, kFloat22, "alpha:float gamma:float"},
    {"Celu", 12, celu, "T | T: floats bf16@28", "alpha:float"},
    {"Sigmoid", 1, plain<sigmoid>, kFloat13},
    {"HardSigmoid", 1, hardSigmoidOp, kFloat22, "alpha:float beta:float"},
    {"HardSwish", 14, plain<hardSwish>, kFloat22},
    {"Swish", 24, gate<swish>, kFloat13, "alpha:float"},
    {"SwiGLU", 28, gate<swish>, "T T | T: floats bf16", "alpha:float"},
    {"Mish", 18, plain<mish>, kFloat22},
    {"Gelu", 20, gate<geluOp>, kFloat13, "approximate:string"},
    {"GeGLU", 29, gate<geluOp>, "T T | T: floats bf16", "approximate:string"},
    {"Softplus", 1, plain<softplus>, kFloat22},
    {"Softsign", 1, plain<softsign>, kFloat22},
    {"Shrink", 9, shrink, "numbers", "bias:float lambd:float"},
    {"Softmax", 1, overAxis<stableSoftmax>, kFloat13, "axis:int"},
    {"LogSoftmax", 1, overAxis<logSoftmax>, kFloat13, "axis:int"},
    {"Hardmax", 1, overAxis<hardmax>, kFloat13, "axis:int"},
};

}  // namespace

OpTable activationOps() { return kOps; }

}  // namespace regrad::onnx
