// Each scalar function on vectors: one case of `apply` apiece.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_TILE_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_TILE_FUNCTIONS_INL
#undef REGRAD_KERNELS_TILE_FUNCTIONS_INL
#else
#define REGRAD_KERNELS_TILE_FUNCTIONS_INL
#endif

#include "base/scalar.hpp"
#include "kernels/special-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::tile::HWY_NAMESPACE {

namespace vec = kernels::HWY_NAMESPACE::vec;
using namespace vec;

/// Whether a function's loop is worth unrolling: it takes few instructions, or is short and common.
constexpr bool isCheap(Scalar f) {
  using enum Scalar;
  if (f == exp || f == tanh) return true;
  return f <= round || f == relu || (f >= isNan && f <= mul) || f == min || f == max || f >= equal;
}

template <class V, class T = LaneOf<V>>
HWY_INLINE V signOf(V x) {
  return hn::IfThenElse(hn::Abs(x) > zeros<T>(), hn::CopySignToAbs(splat<T>(1), x), x);
}

template <bool kGreatest, class V>
HWY_INLINE V extreme(V a, V b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Here Min and Max give their second operand if either is NaN.
  return hn::IfThenElse(hn::IsNaN(b), b, kGreatest ? hn::Max(b, a) : hn::Min(b, a));
#else
  return hn::IfThenElse(hn::Or(kGreatest ? b > a : b < a, hn::IsNaN(b)), b, a);
#endif
}

template <class T>
T flooredRemainder(T a, T b) {
  const T remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(T{0}, b);
  return (remainder < 0) == (b < 0) ? remainder : remainder + b;
}

/// Sigmoid, GELU and their like far below 0, where a factor of them is subnormal.
template <Scalar kFunction>
double farTail(double x) {
  const long double wide = x;
  if (kFunction == Scalar::sigmoid) return static_cast<double>(std::exp(wide));
  if (kFunction == Scalar::silu) return static_cast<double>(wide * std::exp(wide));
  // Phi(x) is the density times (1 - 1 / x^2 + 3 / x^4 - 15 / x^6 + ...) / -x.
  const long double square = wide * wide, lost = std::fma(wide, wide, -square);
  const long double density = kPeakDensity<long double> * std::exp(-square / 2) * (1 - lost / 2);
  long double series = 1;
  for (int odd = 15; odd > 0; odd -= 2) series = 1 - odd * series / square;
  return static_cast<double>(density *
                             (kFunction == Scalar::gelu ? -series : wide - series / wide));
}

/// In float32 those are 0 there. Float64 has them down to its last subnormal.
template <Scalar kFunction, class V, class T = LaneOf<V>>
HWY_INLINE V withTail(V x, V y) {
  if constexpr (kIsDouble<T>) {
    constexpr T kEdge = kFunction == Scalar::sigmoid || kFunction == Scalar::silu ? -708 : -37;
    const auto isInTail = hn::And(x<splat<T>(kEdge), x> splat<T>(kEdge * 1.1));
    return mended(y, isInTail, farTail<kFunction>, x);
  }
  return y;
}

template <Scalar f, class V, class T = LaneOf<V>>
HWY_INLINE V apply(V x) {
  using S = Scalar;
  const V zero = zeros<T>(), one = splat<T>(1);
  // clang-format off
  if constexpr (f == S::cast)      return hn::IfThenZeroElse(x == zero, one);
  if constexpr (f == S::neg)       return hn::Neg(x);
  if constexpr (f == S::abs)       return hn::Abs(x);
  if constexpr (f == S::sign)      return signOf(x);
  if constexpr (f == S::floor)     return hn::CopySign(hn::Floor(x), x);
  if constexpr (f == S::ceil)      return hn::CopySign(hn::Ceil(x), x);
  if constexpr (f == S::round)     return hn::CopySign(hn::Round(x), x);
  if constexpr (f == S::sqrt)      return hn::Sqrt(x);
  if constexpr (f == S::exp)       return vec::exp(x);
  if constexpr (f == S::expm1)     return vec::expm1(x);
  if constexpr (f == S::log)       return vec::log(x);
  if constexpr (f == S::log1p)     return vec::log1p(x);
  if constexpr (f == S::sin)       return vec::sin(x);
  if constexpr (f == S::cos)       return vec::cos(x);
  if constexpr (f == S::tan)       return eachLane(std::tan, x);
  if constexpr (f == S::asin)      return eachLane(std::asin, x);
  if constexpr (f == S::acos)      return eachLane(std::acos, x);
  if constexpr (f == S::atan)      return eachLane(std::atan, x);
  if constexpr (f == S::sinh)      return eachLane(std::sinh, x);
  if constexpr (f == S::cosh)      return eachLane(std::cosh, x);
  if constexpr (f == S::tanh)      return vec::tanh(x);
  if constexpr (f == S::asinh)     return eachLane(std::asinh, x);
  if constexpr (f == S::acosh)     return eachLane(std::acosh, x);
  if constexpr (f == S::atanh)     return eachLane(std::atanh, x);
  if constexpr (f == S::erf)       return vec::erf(x);
  if constexpr (f == S::sigmoid)   return withTail<f>(x, vec::sigmoid(x));
  if constexpr (f == S::relu)      return hn::IfThenZeroElse(x < zero, x);
  if constexpr (f == S::silu)      return withTail<f>(x, x * vec::sigmoid(x));
  if constexpr (f == S::gelu)      return withTail<f>(x, vec::gelu(x));
  if constexpr (f == S::geluSlope) return withTail<f>(x, vec::geluSlope(x));
  if constexpr (f == S::isNan)     return hn::IfThenElseZero(hn::IsNaN(x), one);
  if constexpr (f == S::isInf)     return hn::IfThenElseZero(hn::IsInf(x), one);
  if constexpr (f == S::bitNot)    return hn::IfThenElseZero(x == zero, one);
  // clang-format on
}

template <Scalar f, class V, class T = LaneOf<V>>
HWY_INLINE V apply(V a, V b) {
  using S = Scalar;
  // clang-format off
  if constexpr (f == S::add)       return a + b;
  if constexpr (f == S::sub)       return a - b;
  if constexpr (f == S::mul)       return a * b;
  if constexpr (f == S::div)       return a / b;
  if constexpr (f == S::pow)       return vec::pow(a, b);
  if constexpr (f == S::min)       return extreme<false>(a, b);
  if constexpr (f == S::max)       return extreme<true>(a, b);
  if constexpr (f == S::fmod)      return eachLane(std::fmod, a, b);
  if constexpr (f == S::mod)       return eachLane(flooredRemainder<T>, a, b);
  if constexpr (f == S::atan2)     return eachLane(std::atan2, a, b);
  if constexpr (f == S::equal)     return hn::IfThenElseZero(a == b, splat<T>(1));
  if constexpr (f == S::less)      return hn::IfThenElseZero(a < b, splat<T>(1));
  if constexpr (f == S::lessEqual) return hn::IfThenElseZero(a <= b, splat<T>(1));
  if constexpr (f == S::bitAnd)    return hn::And(a, b);
  if constexpr (f == S::bitOr)     return hn::Or(a, b);
  if constexpr (f == S::bitXor)    return hn::Xor(a, b);
  // clang-format on
}

template <Scalar f, class V, class T = LaneOf<V>>
HWY_INLINE V apply(V a, V b, V c) {
  if constexpr (f == Scalar::select) return hn::IfThenElse(a == zeros<T>(), c, b);
  if constexpr (f == Scalar::clamp) return extreme<false>(extreme<true>(a, b), c);
}

}  // namespace regrad::kernels::tile::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
