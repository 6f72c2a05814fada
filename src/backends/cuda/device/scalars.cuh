#pragma once

#include "threads.cuh"

// The functions of ops/scalar_table.cpp, under its names, on wide values.

/// Integers as unsigned, whose arithmetic wraps.
template <class T> T wrap(T x) { return x; }
inline u64 wrap(i64 x) { return x; }
template <class T> bool isNegative(T x) { return x < T(0); }
inline bool isNegative(u64) { return false; }

template <class T> T op_add(T a, T b) { return wrap(a) + wrap(b); }
template <class T> T op_sub(T a, T b) { return wrap(a) - wrap(b); }
template <class T> T op_mul(T a, T b) { return wrap(a) * wrap(b); }
template <class T> T op_min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> T op_max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> T op_clamp(T x, T low, T high) { return op_min(op_max(x, low), high); }
template <class T> T op_relu(T x) { return op_max(x, T(0)); }
template <class T> T op_cast(T x) { return x; }
template <class T> T op_neg(T x) { return -wrap(x); }
template <class T> T op_sign(T x) { return x > T(0) ? T(1) : isNegative(x) ? T(-1) : x; }

template <class T>
T op_abs(T x) {
  if constexpr (isReal<T>) return fabs(x);
  else return isNegative(x) ? op_neg(x) : x;
}

template <class T> T op_floor(T x) { return floor(x); }
template <class T> T op_ceil(T x) { return ceil(x); }
template <class T> T op_round(T x) { return rint(x); }
template <class T> T op_sqrt(T x) { return sqrt(x); }
template <class T> T op_exp(T x) { return exp(x); }
template <class T> T op_expm1(T x) { return expm1(x); }
template <class T> T op_log(T x) { return log(x); }
template <class T> T op_log1p(T x) { return log1p(x); }
template <class T> T op_sin(T x) { return sin(x); }
template <class T> T op_cos(T x) { return cos(x); }
template <class T> T op_tan(T x) { return tan(x); }
template <class T> T op_asin(T x) { return asin(x); }
template <class T> T op_acos(T x) { return acos(x); }
template <class T> T op_atan(T x) { return atan(x); }
template <class T> T op_atan2(T a, T b) { return atan2(a, b); }
template <class T> T op_sinh(T x) { return sinh(x); }
template <class T> T op_cosh(T x) { return cosh(x); }
template <class T> T op_tanh(T x) { return tanh(x); }
template <class T> T op_asinh(T x) { return asinh(x); }
template <class T> T op_acosh(T x) { return acosh(x); }
template <class T> T op_atanh(T x) { return atanh(x); }
/// The error function of an integer is 0 until it rounds to 1, which CUDA does not promise.
template <class T> T op_erf(T x) { return fabs(x) >= 6 ? op_sign(x) : erf(x); }

template <class T> T normalCdf(T x) { return erfc(x * T(-0.70710678118654752440)) * T(0.5); }
template <class T> T normalPdf(T x) { return T(0.39894228040143267794) * exp(x * x * T(-0.5)); }
template <class T> T op_sigmoid(T x) { return T(1) / (T(1) + exp(-x)); }
template <class T> T op_silu(T x) { return x * op_sigmoid(x); }
template <class T> T op_gelu(T x) { return x * normalCdf(x); }
template <class T> T op_gelu_slope(T x) { return normalCdf(x) + x * normalPdf(x); }

template <class T> i64 op_is_nan(T x) { return x != x; }
template <class T> i64 op_is_inf(T x) { return fabs(x) == T(infinity()); }
template <class T> i64 op_equal(T a, T b) { return a == b; }
template <class T> i64 op_less(T a, T b) { return a < b; }
template <class T> i64 op_less_equal(T a, T b) { return a <= b; }

template <class T> T op_not(T x) { return ~x; }
template <class T> T op_and(T a, T b) { return a & b; }
template <class T> T op_or(T a, T b) { return a | b; }
template <class T> T op_xor(T a, T b) { return a ^ b; }
template <class T> T op_shift_left(T a, T b) { return wrap(b) < 64 ? wrap(a) << b : 0; }
template <class T> T op_shift_right(T a, T b) { return wrap(b) < 64 ? a >> b : a >> 63 >> 1; }
/// On elements, which it leaves as they are.
template <class T> T op_select(Bool chosen, T a, T b) { return chosen.bits != 0 ? a : b; }

/// A division of integers by zero gives 0 here; whoever calls it reports the fault.
template <class T>
T op_div(T a, T b) {
  if constexpr (!isReal<T>) {
    if (b == T(0)) return 0;
    if (isNegative(b) && b == T(-1)) return op_neg(a);
  }
  return a / b;
}

template <class T>
T op_fmod(T a, T b) {
  if constexpr (isReal<T>) return fmod(a, b);
  else return op_sub(a, op_mul(op_div(a, b), b));
}

template <class T>
T op_mod(T a, T b) {
  const T rest = op_fmod(a, b);
  return rest != T(0) && isNegative(rest) != isNegative(b) ? op_add(rest, b) : rest;
}

inline u64 wrappingPower(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}

/// CUDA's `pow` may be off in its last places, where a cast to integers would then lose a whole 1.
/// So a power of an integer that is a 64-bit integer, or the inverse of one, is worked out exactly.
template <class T>
T op_pow(T base, T exponent) {
  if constexpr (isReal<T>) {
    const T near = pow(base, exponent), size = exponent < 0 ? 1 / fabs(near) : fabs(near);
    if (!(size < T(1.8e19) && fabs(base) < T(1.8e19) && base == floor(base) && base != 0)) return near;
    T root = fabs(base), times = root == 1 ? 0 : fabs(exponent);
    for (; times != floor(times); times *= 2) {
      const T next = floor(sqrt(root));
      if (fma(next, next, -root) != 0) return near;
      root = next;
    }
    const T whole = T(wrappingPower(u64(root), u64(times))) * op_sign(near);
    return exponent < 0 ? 1 / whole : whole;
  } else {
    return isNegative(exponent) && base != T(1) && base != T(-1) ? 0 : wrappingPower(base, exponent);
  }
}

template <class T> T total(const Team& team, T x) { return team.fold(x, [](T a, T b) { return op_add(a, b); }); }
