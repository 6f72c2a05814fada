#pragma once

namespace regrad {

/// The functions that apply element by element. ops/scalar_table.cpp defines each of them.
enum class Scalar {
  // One operand.
  cast,
  neg,
  abs,
  sign,
  floor,
  ceil,
  round,  ///< halves go to even
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  sigmoid,
  relu,       ///< keeps NaN
  silu,       ///< x sigmoid(x)
  gelu,       ///< x Phi(x), with the exact normal distribution
  geluSlope,  ///< Phi(x) + x phi(x), the derivative of gelu
  isNan,
  isInf,
  bitNot,  ///< this and the other bit functions are the logical ones on bool
  // Two operands.
  add,
  sub,
  mul,
  div,  ///< integers round toward zero
  pow,
  min,  ///< NaN if either is NaN
  max,
  fmod,  ///< has the dividend's sign
  mod,   ///< has the divisor's sign
  atan2,
  equal,
  less,
  lessEqual,
  bitAnd,
  bitOr,
  bitXor,
  shiftLeft,
  shiftRight,
  // Three operands.
  select,  ///< a ? b : c
  clamp,   ///< min(max(a, b), c)
};

constexpr int arityOf(Scalar function) {
  return function < Scalar::add ? 1 : function < Scalar::select ? 2 : 3;
}

}  // namespace regrad
