// Each scalar function on vectors: one overload of `apply` apiece.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_TILE_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_TILE_FUNCTIONS_INL
#undef REGRAD_KERNELS_TILE_FUNCTIONS_INL
#else
#define REGRAD_KERNELS_TILE_FUNCTIONS_INL
#endif

#include <type_traits>

#include "base/scalar.hpp"
#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::tile::HWY_NAMESPACE {

namespace vec = kernels::HWY_NAMESPACE::vec;
using namespace vec;

template <Scalar Function>
using Is = std::integral_constant<Scalar, Function>;

/// Whether a function takes so few instructions that its loop is worth unrolling.
constexpr bool isCheap(Scalar f) {
  using enum Scalar;
  return f <= round || f == relu || (f >= isNan && f <= mul) || f == min || f == max || f >= equal;
}

HWY_INLINE Floats oneIf(Mask holds) { return hn::IfThenElseZero(holds, splat(1)); }
HWY_INLINE Floats oneUnless(Mask holds) { return hn::IfThenZeroElse(holds, splat(1)); }
HWY_INLINE Mask isFalse(Floats x) { return x == zeros(); }

HWY_INLINE Floats signOf(Floats x) {
  return hn::IfThenElse(hn::Abs(x) > zeros(), hn::CopySignToAbs(splat(1), x), x);
}
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
// Here Min and Max give their second operand if either is NaN.
HWY_INLINE Floats minimum(Floats a, Floats b) {
  return hn::IfThenElse(hn::IsNaN(b), b, hn::Min(b, a));
}
HWY_INLINE Floats maximum(Floats a, Floats b) {
  return hn::IfThenElse(hn::IsNaN(b), b, hn::Max(b, a));
}
#else
HWY_INLINE Floats minimum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(b < a, hn::IsNaN(b)), b, a);
}
HWY_INLINE Floats maximum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(b > a, hn::IsNaN(b)), b, a);
}
#endif

inline float flooredRemainder(float a, float b) {
  const float remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(0.0f, b);
  return (remainder < 0) == (b < 0) ? remainder : remainder + b;
}

using V = Floats;

// clang-format off
HWY_INLINE V apply(Is<Scalar::cast>,      V x) { return oneUnless(isFalse(x)); }
HWY_INLINE V apply(Is<Scalar::neg>,       V x) { return hn::Neg(x); }
HWY_INLINE V apply(Is<Scalar::abs>,       V x) { return hn::Abs(x); }
HWY_INLINE V apply(Is<Scalar::sign>,      V x) { return signOf(x); }
HWY_INLINE V apply(Is<Scalar::floor>,     V x) { return hn::CopySign(hn::Floor(x), x); }
HWY_INLINE V apply(Is<Scalar::ceil>,      V x) { return hn::CopySign(hn::Ceil(x), x); }
HWY_INLINE V apply(Is<Scalar::round>,     V x) { return hn::CopySign(hn::Round(x), x); }
HWY_INLINE V apply(Is<Scalar::sqrt>,      V x) { return hn::Sqrt(x); }
HWY_INLINE V apply(Is<Scalar::exp>,       V x) { return vec::exp(x); }
HWY_INLINE V apply(Is<Scalar::expm1>,     V x) { return vec::expm1(x); }
HWY_INLINE V apply(Is<Scalar::log>,       V x) { return vec::log(x); }
HWY_INLINE V apply(Is<Scalar::log1p>,     V x) { return vec::log1p(x); }
HWY_INLINE V apply(Is<Scalar::sin>,       V x) { return vec::sin(x); }
HWY_INLINE V apply(Is<Scalar::cos>,       V x) { return vec::cos(x); }
HWY_INLINE V apply(Is<Scalar::tan>,       V x) { return eachLane<::tanf>(x); }
HWY_INLINE V apply(Is<Scalar::asin>,      V x) { return eachLane<::asinf>(x); }
HWY_INLINE V apply(Is<Scalar::acos>,      V x) { return eachLane<::acosf>(x); }
HWY_INLINE V apply(Is<Scalar::atan>,      V x) { return eachLane<::atanf>(x); }
HWY_INLINE V apply(Is<Scalar::sinh>,      V x) { return eachLane<::sinhf>(x); }
HWY_INLINE V apply(Is<Scalar::cosh>,      V x) { return eachLane<::coshf>(x); }
HWY_INLINE V apply(Is<Scalar::tanh>,      V x) { return vec::tanh(x); }
HWY_INLINE V apply(Is<Scalar::asinh>,     V x) { return eachLane<::asinhf>(x); }
HWY_INLINE V apply(Is<Scalar::acosh>,     V x) { return eachLane<::acoshf>(x); }
HWY_INLINE V apply(Is<Scalar::atanh>,     V x) { return eachLane<::atanhf>(x); }
HWY_INLINE V apply(Is<Scalar::erf>,       V x) { return vec::erf(x); }
HWY_INLINE V apply(Is<Scalar::sigmoid>,   V x) { return vec::sigmoid(x); }
HWY_INLINE V apply(Is<Scalar::relu>,      V x) { return hn::IfThenZeroElse(x < zeros(), x); }
HWY_INLINE V apply(Is<Scalar::silu>,      V x) { return x * vec::sigmoid(x); }
HWY_INLINE V apply(Is<Scalar::gelu>,      V x) { return vec::gelu(x); }
HWY_INLINE V apply(Is<Scalar::geluSlope>, V x) { return vec::geluSlope(x); }
HWY_INLINE V apply(Is<Scalar::isNan>,     V x) { return oneIf(hn::IsNaN(x)); }
HWY_INLINE V apply(Is<Scalar::isInf>,     V x) { return oneIf(hn::IsInf(x)); }
HWY_INLINE V apply(Is<Scalar::bitNot>,    V x) { return oneIf(isFalse(x)); }

HWY_INLINE V apply(Is<Scalar::add>,       V a, V b) { return a + b; }
HWY_INLINE V apply(Is<Scalar::sub>,       V a, V b) { return a - b; }
HWY_INLINE V apply(Is<Scalar::mul>,       V a, V b) { return a * b; }
HWY_INLINE V apply(Is<Scalar::div>,       V a, V b) { return a / b; }
HWY_INLINE V apply(Is<Scalar::pow>,       V a, V b) { return vec::pow(a, b); }
HWY_INLINE V apply(Is<Scalar::min>,       V a, V b) { return minimum(a, b); }
HWY_INLINE V apply(Is<Scalar::max>,       V a, V b) { return maximum(a, b); }
HWY_INLINE V apply(Is<Scalar::fmod>,      V a, V b) { return eachLane<::fmodf>(a, b); }
HWY_INLINE V apply(Is<Scalar::mod>,       V a, V b) { return eachLane<flooredRemainder>(a, b); }
HWY_INLINE V apply(Is<Scalar::atan2>,     V a, V b) { return eachLane<::atan2f>(a, b); }
HWY_INLINE V apply(Is<Scalar::equal>,     V a, V b) { return oneIf(a == b); }
HWY_INLINE V apply(Is<Scalar::less>,      V a, V b) { return oneIf(a < b); }
HWY_INLINE V apply(Is<Scalar::lessEqual>, V a, V b) { return oneIf(a <= b); }
HWY_INLINE V apply(Is<Scalar::bitAnd>,    V a, V b) { return hn::And(a, b); }
HWY_INLINE V apply(Is<Scalar::bitOr>,     V a, V b) { return hn::Or(a, b); }
HWY_INLINE V apply(Is<Scalar::bitXor>,    V a, V b) { return hn::Xor(a, b); }

HWY_INLINE V apply(Is<Scalar::select>,    V a, V b, V c) { return hn::IfThenElse(isFalse(a), c, b); }
HWY_INLINE V apply(Is<Scalar::clamp>,     V a, V b, V c) { return minimum(maximum(a, b), c); }
// clang-format on

}  // namespace regrad::kernels::tile::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
