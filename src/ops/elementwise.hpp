#pragma once

#include <concepts>
#include <numbers>

#include "ir/graph.hpp"

// Functions of each element. Operands have one dtype, and broadcast as in NumPy.

namespace regrad {

/// A value, or a number that takes the type of the value beside it.
struct Operand {
  Operand(Value operand) : value(operand) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number operand) : number(static_cast<double>(operand)) {}
  Value value;
  double number = 0;
};

namespace ops {

/// In a node, the operands that are not scalars have one rank, and their axes of size 1 stretch.
const Primitive& primitiveOf(Scalar function);
inline bool isScalar(Value value, Scalar function) { return value.node().op().scalar == function; }

/// Any function but `cast`.
Value apply(Scalar function, const std::vector<Operand>& operands);
/// The same function as the element-wise `node`, of other operands.
Value applyLike(const Node& node, const Values& operands);

/// `x` itself where it has that type.
Value cast(Value x, DType dtype);
/// A cast node even to the same type, as a model's own Cast is until a pattern removes it.
Value castNode(Value x, DType dtype);

inline Value abs(Value x) { return apply(Scalar::abs, {x}); }
inline Value sign(Value x) { return apply(Scalar::sign, {x}); }
inline Value floor(Value x) { return apply(Scalar::floor, {x}); }
inline Value ceil(Value x) { return apply(Scalar::ceil, {x}); }
inline Value round(Value x) { return apply(Scalar::round, {x}); }
inline Value sqrt(Value x) { return apply(Scalar::sqrt, {x}); }
inline Value exp(Value x) { return apply(Scalar::exp, {x}); }
inline Value expm1(Value x) { return apply(Scalar::expm1, {x}); }
inline Value log(Value x) { return apply(Scalar::log, {x}); }
inline Value log1p(Value x) { return apply(Scalar::log1p, {x}); }
inline Value sin(Value x) { return apply(Scalar::sin, {x}); }
inline Value cos(Value x) { return apply(Scalar::cos, {x}); }
inline Value tanh(Value x) { return apply(Scalar::tanh, {x}); }
inline Value erf(Value x) { return apply(Scalar::erf, {x}); }
inline Value sigmoid(Value x) { return apply(Scalar::sigmoid, {x}); }
inline Value relu(Value x) { return apply(Scalar::relu, {x}); }
inline Value silu(Value x) { return apply(Scalar::silu, {x}); }
inline Value gelu(Value x) { return apply(Scalar::gelu, {x}); }
inline Value isNan(Value x) { return apply(Scalar::isNan, {x}); }
inline Value isInf(Value x) { return apply(Scalar::isInf, {x}); }
inline Value square(Value x) { return apply(Scalar::mul, {x, x}); }

inline Value pow(Operand a, Operand b) { return apply(Scalar::pow, {a, b}); }
/// Equal operands share the gradient evenly.
inline Value minimum(Operand a, Operand b) { return apply(Scalar::min, {a, b}); }
inline Value maximum(Operand a, Operand b) { return apply(Scalar::max, {a, b}); }
inline Value equal(Operand a, Operand b) { return apply(Scalar::equal, {a, b}); }
inline Value select(Value condition, Operand a, Operand b) {
  return apply(Scalar::select, {condition, a, b});
}
/// At a bound the gradient goes to `x`.
inline Value clamp(Value x, Operand low, Operand high) {
  return apply(Scalar::clamp, {x, low, high});
}

constexpr double kGeluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kGeluCubic = 0.044715;
Value tanhGelu(Value x);

/// The number that every element of `value` is known to be, if there is one.
std::optional<double> uniformValue(Value value);

}  // namespace ops

inline Value operator-(Value x) { return ops::apply(Scalar::neg, {x}); }
inline Value operator~(Value x) { return ops::apply(Scalar::bitNot, {x}); }
inline Value operator+(Operand a, Operand b) { return ops::apply(Scalar::add, {a, b}); }
inline Value operator-(Operand a, Operand b) { return ops::apply(Scalar::sub, {a, b}); }
inline Value operator*(Operand a, Operand b) { return ops::apply(Scalar::mul, {a, b}); }
inline Value operator/(Operand a, Operand b) { return ops::apply(Scalar::div, {a, b}); }
inline Value operator<(Operand a, Operand b) { return ops::apply(Scalar::less, {a, b}); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator<=(Operand a, Operand b) { return ops::apply(Scalar::lessEqual, {a, b}); }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
inline Value operator&(Value a, Value b) { return ops::apply(Scalar::bitAnd, {a, b}); }
inline Value operator|(Value a, Value b) { return ops::apply(Scalar::bitOr, {a, b}); }

}  // namespace regrad
