// Powers, sines and the normal distribution, on the terms of math-inl.hpp.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_SPECIAL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_SPECIAL_INL
#undef REGRAD_KERNELS_SPECIAL_INL
#else
#define REGRAD_KERNELS_SPECIAL_INL
#endif

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::vec {

/// A number with twice the precision of a float.
struct FloatPair {
  Floats high;
  Floats low;
};

/// Exact where a is 0 or no smaller than b.
HWY_INLINE FloatPair exactSum(Floats a, Floats b) {
  const Floats sum = a + b;
  return {sum, b - (sum - a)};
}

/// For a positive normal x, by log m = 2 atanh(s) with s = (m - 1) / (m + 1).
HWY_INLINE FloatPair preciseLog(Floats x) {
  static constexpr std::array kSeries = {2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9, 2.f / 11};
  const auto [n, m] = splitForLog(x);
  const Floats f = m - splat(1);
  const FloatPair divisor = exactSum(splat(2), f);
  const Floats s = f / divisor.high;
  const Floats remainder = hn::NegMulAdd(s, divisor.low, mulAdd(hn::Neg(s), divisor.high, f));
  const Floats z = s * s;
  const Floats series = s * z * polynomial<kSeries>(z);
  const Floats correction = remainder / divisor.high * hn::MulAdd(splat(2), z, splat(2));
  const FloatPair head = exactSum(n * splat(Precision<float>::kLog2High), s + s);
  return exactSum(head.high,
                  series + hn::MulAdd(n, splat(Precision<float>::kLog2Low), head.low + correction));
}

HWY_INLINE Floats pow(Floats x, Floats y) {
  const Floats base = hn::Abs(x);
  const Mask zero = hn::And(base == zeros(), y != zeros());
  const FloatPair logarithm = preciseLog(base);
  const Floats t = y * hn::IfThenElse(zero, splat(-kInfinity), logarithm.high);
  const Floats low = hn::MulAdd(y, logarithm.low, mulAdd(y, logarithm.high, hn::Neg(t)));
  Floats power = expOfSum(t, hn::IfThenElseZero(hn::Abs(t) < splat(128), low));

  const Floats halfY = y * splat(0.5f);
  const Mask whole = hn::Floor(y) == y;
  power = hn::IfThenElse(hn::And(whole, hn::Floor(halfY) != halfY), hn::CopySign(power, x), power);
  power = hn::IfThenElse(hn::AndNot(whole, x < zeros()), hn::NaN(kFloats), power);

  const Mask covered = hn::And(hn::Or(isPositiveNormal(base), base == zeros()), hn::IsFinite(y));
  if (HWY_LIKELY(hn::AllTrue(kFloats, covered))) return power;
  return hn::IfThenElse(covered, power, eachLane(std::pow, x, y));
}

/// Powers of integers are taken in float64 and then truncated, so those that are exact must be so.
HWY_INLINE Vec<double> pow(Vec<double> x, Vec<double> y) { return eachLane(std::pow, x, y); }

/// (-1)^n sin(a - (n - shift) pi), for the integer n that leaves an angle within pi / 2.
template <class V, class T = LaneOf<V>, class P = Precision<T>>
HWY_INLINE V shiftedSine(V a, LaneOf<V> shift) {
  const V rounded =
      mulAdd(a, splat<T>(std::numbers::inv_pi_v<T>), splat<T>(shift)) + splat<T>(kRounder<T>);
  const V turns = rounded - splat<T>(kRounder<T>) - splat<T>(shift);
  V r = mulAdd(turns, splat<T>(-P::kPiHigh), a);
  r = mulAdd(turns, splat<T>(-P::kPiMiddle), r);
  r = mulAdd(turns, splat<T>(-P::kPiLow), r);
  const V z = r * r;
  V y = hn::MulAdd(r * z, polynomial<P::kSine>(z), r);
  if constexpr (kIsDouble<T>) y = bounded(y, splat<T>(-1), splat<T>(1));
  return hn::Xor(y, shiftedLeft<8 * sizeof(T) - 1>(rounded));
}

template <class V, class T = LaneOf<V>>
HWY_INLINE MaskOf<T> isHugeAngle(V x) {
  return hn::Abs(x) > splat<T>(Precision<T>::kLargestReducedAngle);
}

template <class V, class T = LaneOf<V>>
HWY_INLINE V sin(V x) {
  const V sign = hn::And(x, hn::SignBit(kTag<T>));
  return mended(hn::Xor(shiftedSine(hn::Abs(x), 0), sign), isHugeAngle(x), std::sin, x);
}

template <class V>
HWY_INLINE V cos(V x) {
  return mended(shiftedSine(x, 0.5), isHugeAngle(x), std::cos, x);
}

/// For a >= 0, the normal distribution's tail 1 - Phi(a) is bell * ratio, with bell exp(-a^2 / 2).
template <class V>
struct NormalTail {
  V bell;
  V ratio;
};

template <class V, class T = LaneOf<V>, class P = Precision<T>>
HWY_INLINE NormalTail<V> normalTail(V unbounded) {
  const auto vanishes = unbounded > splat<T>(P::kBellReach);
  const V a = hn::IfThenZeroElse(vanishes, unbounded);
  // The rounding of a^2 would cost a^2 / 2 ulp, so the exact product goes into the remainder.
  const V minusHalfA = a * splat<T>(-0.5);
  const V n = splitForExp(minusHalfA * a).n;
  const V r =
      hn::NegMulAdd(n, splat<T>(P::kLog2Low), mulAdd(minusHalfA, a, n * splat<T>(-P::kLog2High)));
  const V scale = hn::IfThenZeroElse(vanishes, powerOfTwo(n));
  const V t = splat<T>(1) / hn::MulAdd(a, splat<T>(P::kTailScale), splat<T>(1));
  return {(expm1NearZero(r) + splat<T>(1)) * scale, t * polynomial<P::kTail>(t - splat<T>(0.5))};
}

template <class V, class T = LaneOf<V>>
HWY_INLINE V gelu(V x) {
  const auto [bell, ratio] = normalTail(hn::Abs(x));
  const V tail = bell * ratio;
  return x * hn::IfThenElse(x < zeros<T>(), tail, splat<T>(1) - tail);
}

template <class T>
constexpr T kPeakDensity =
    T(std::numbers::inv_sqrtpi_v<long double> / std::numbers::sqrt2_v<long double>);

template <class V, class T = LaneOf<V>>
HWY_INLINE V geluSlope(V x) {
  const V a = hn::Abs(x);
  const auto [bell, ratio] = normalTail(a);
  const V atMinusA = bell * hn::NegMulAdd(a, splat<T>(kPeakDensity<T>), ratio);
  return hn::IfThenElse(x < zeros<T>(), atMinusA, splat<T>(1) - atMinusA);
}

template <class V, class T = LaneOf<V>>
HWY_INLINE V erf(V x) {
  const V a = hn::Abs(x);
  const V p = polynomial<Precision<T>::kErf>(a * a);
  const auto [bell, ratio] = normalTail(a * splat<T>(std::numbers::sqrt2_v<T>));
  const V far = hn::NegMulAdd(bell + bell, ratio, splat<T>(1));
  return hn::CopySign(hn::IfThenElse(a < splat<T>(1), hn::MulAdd(a, p, a), far), x);
}

}  // namespace regrad::kernels::HWY_NAMESPACE::vec
HWY_AFTER_NAMESPACE();

#endif
