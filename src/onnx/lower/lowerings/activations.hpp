#pragma once

#include "onnx/lower/lowerings/common.hpp"

// The activations that other families use too. A branch that is not taken gets a harmless
// operand, since its zero gradient would still turn an infinity into NaN.

namespace regrad::onnx {

/// The lowering of an op that is just that function of its input.
template <Value (*Function)(Value)>
Value plain(const OnnxNode& node) {
  return Function(node.input(0));
}

inline Value leakyRelu(Value x, Operand slope) { return select(x > 0, x, x * slope); }

inline Value thresholdedRelu(Value x, double threshold) { return select(x > threshold, x, 0); }

inline Value elu(Value x, double alpha) {
  return select(x > 0, x, alpha * expm1(select(x > 0, 0, x)));
}

inline Value hardSigmoid(Value x, double alpha, double beta) {
  return clamp(alpha * x + beta, 0, 1);
}

inline Value softsign(Value x) { return x / (abs(x) + 1); }

/// log(1 + e^x) = x + log(1 + e^-x), and each side of 0 uses the form that cannot overflow.
inline Value softplus(Value x) { return select(x > 0, x, 0) + log1p(exp(select(x > 0, -x, x))); }

}  // namespace regrad::onnx
