// Elementary functions of float32 vectors, within a few ulp on the whole range. A lane's result
// never depends on its neighbours. The polynomials are minimax fits of relative error.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_MATH_INL
#undef REGRAD_KERNELS_MATH_INL
#else
#define REGRAD_KERNELS_MATH_INL
#endif

#include <cmath>
#include <numbers>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::vec {

/// Applies a scalar function to each lane.
template <auto Function, class... Vectors>
HWY_NOINLINE Floats eachLane(Vectors... operands) {
  const auto spill = [](auto v) {
    std::array<float, kLanes> lanes;
    hn::StoreU(v, kFloats, lanes.data());
    return lanes;
  };
  std::array<float, kLanes> result;
  [&result](const auto&... lanes) {
    for (int64_t i = 0; i < kLanes; ++i) result[i] = Function(lanes[i]...);
  }(spill(operands)...);
  return hn::LoadU(kFloats, result.data());
}

inline float mulAddInDouble(double a, double b, double c) { return static_cast<float>(a * b + c); }

/// a b + c, with the product exact on every target.
HWY_INLINE Floats mulAdd(Floats a, Floats b, Floats c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  return eachLane<mulAddInDouble>(a, b, c);
#endif
}

/// c0 + c1 x + c2 x^2 + ...
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(c0));
  }
}

/// Unlike Min and Max, these keep a NaN in x on every target.
HWY_INLINE Floats atMost(Floats x, Floats most) { return hn::IfThenElse(x > most, most, x); }
HWY_INLINE Floats atLeast(Floats x, Floats least) { return hn::IfThenElse(x < least, least, x); }

// Adding this rounds a number under 2^22 to an integer, which the low bits of the sum then hold.
constexpr float kRounder = 0x1.8p23f;
// log 2, as a part whose product with any exponent is exact, and the rest.
constexpr float kLog2High = 0.693359375f;
constexpr float kLog2Low = -2.12194440e-4f;

/// 2^n, for an integer n from -126 to 127.
HWY_INLINE Floats powerOfTwo(Floats n) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, n + splat(kRounder + 127))));
}

/// x = n log 2 + r, with n an integer and |r| <= log(2) / 2.
struct ExpArgument {
  Floats n;
  Floats r;
};

HWY_INLINE ExpArgument splitForExp(Floats x) {
  const Floats n =
      hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder)) - splat(kRounder);
  return {n, hn::NegMulAdd(n, splat(kLog2Low), hn::NegMulAdd(n, splat(kLog2High), x))};
}

HWY_INLINE Floats expm1NearZero(Floats r) {
  const Floats p =
      polynomial(r, 0.49999997f, 0.166665435f, 0.0416675061f, 0.00836653914f, 0.00138642068f);
  return hn::MulAdd(r * r, p, r);
}

/// exp(x + low), where `low` is a rounding error of x.
HWY_INLINE Floats expOfSum(Floats x, Floats low) {
  const Mask vanishes = x < splat(-104);
  const auto [n, r] = splitForExp(hn::IfThenZeroElse(vanishes, atMost(x, splat(89))));
  // Two factors, since 2^n alone may be out of range.
  const Floats half = hn::MulAdd(n, splat(0.5f), splat(kRounder)) - splat(kRounder);
  const Floats y = (expm1NearZero(r + low) + splat(1)) * powerOfTwo(half) * powerOfTwo(n - half);
  return hn::IfThenZeroElse(vanishes, y);
}

HWY_INLINE Floats exp(Floats x) { return expOfSum(x, splat(-0.0f)); }

/// exp(x) for x <= 0, but 0 where that is subnormal: such numbers cost some CPUs 100 cycles each.
HWY_INLINE Floats expOfNegative(Floats x) {
  const Mask vanishes = x < splat(-87.33f);
  const auto [n, r] = splitForExp(hn::IfThenZeroElse(vanishes, x));
  return (expm1NearZero(r) + splat(1)) * hn::IfThenZeroElse(vanishes, powerOfTwo(n));
}

/// exp(x) for x <= 88, or 0 under 1e-38. It errs by less than rounding x did, which is over ten ulp
/// at the ends of the range, and so takes fewer instructions.
HWY_INLINE Floats quickExp(Floats x) {
  const Floats log2e = splat(std::numbers::log2e_v<float>), bias = splat(kRounder + 127);
  x = atLeast(x, splat(-88));
  const Floats exponent = hn::MulAdd(x, log2e, bias);
  const Floats fraction = mulAdd(x, log2e, bias - exponent);
  return polynomial(fraction, 1.0f, 0.693147004f, 0.240222424f, 0.0555073358f, 0.00967151299f,
                    0.00132647273f) *
         hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, exponent)));
}

HWY_INLINE Floats expm1(Floats x) {
  const auto [n, r] = splitForExp(atLeast(atMost(x, splat(89)), splat(-20)));
  // 2^n expm1(r) + (2^n - 1), halved because n may be 128.
  const Floats scale = powerOfTwo(n - splat(1));
  const Floats half = hn::MulAdd(scale, expm1NearZero(r), scale - splat(0.5f));
  return hn::IfThenElse(hn::Abs(x) < splat(0x1p-25f), x, half + half);
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats a = atMost(hn::Abs(x), splat(10));
  const auto [n, r] = splitForExp(a + a);
  const Floats scale = powerOfTwo(n);
  const Floats t = hn::MulAdd(scale, expm1NearZero(r), scale - splat(1));  // expm1(2 a)
  return hn::CopySignToAbs(t / (t + splat(2)), x);
}

/// Results under the least normal number are 0.
HWY_INLINE Floats sigmoid(Floats x) {
  const Floats e = expOfNegative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < zeros(), e, splat(1)) / (e + splat(1));
}

/// As exact as `quickExp`, and never under 1e-37.
HWY_INLINE Floats quickSigmoid(Floats x) {
  return splat(1) / (quickExp(atMost(hn::Neg(x), splat(85))) + splat(1));
}

/// x = 2^n m, with m from sqrt(1/2) to sqrt(2).
struct LogArgument {
  Floats n;
  Floats m;
};

/// For a positive normal x.
HWY_INLINE LogArgument splitForLog(Floats x) {
  const auto bits = hn::BitCast(kInts, x);
  const auto rootHalf = hn::BitCast(kInts, splat(std::numbers::sqrt2_v<float> / 2));
  const auto n = hn::ShiftRight<23>(bits - rootHalf);
  return {hn::ConvertTo(kFloats, n), hn::BitCast(kFloats, bits - hn::ShiftLeft<23>(n))};
}

HWY_INLINE Floats logOfSplit(Floats n, Floats m) {
  const Floats f = m - splat(1);
  const Floats p =
      polynomial(f, -0.499999881f, 0.333333254f, -0.250016004f, 0.200020015f, -0.166087538f,
                 0.141811505f, -0.132447615f, 0.129092023f, -0.0762357861f);
  return hn::MulAdd(n, splat(std::numbers::ln2_v<float>), hn::MulAdd(f * f, p, f));
}

HWY_INLINE Mask isPositiveNormal(Floats x) {
  return hn::And(x >= splat(kLeastNormal), x < splat(kInfinity));
}

HWY_INLINE Floats log(Floats x) {
  if (HWY_LIKELY(hn::AllTrue(kFloats, isPositiveNormal(x)))) {
    const auto [n, m] = splitForLog(x);
    return logOfSplit(n, m);
  }
  const Mask small = x < splat(kLeastNormal);
  const auto [n, m] = splitForLog(hn::IfThenElse(small, x * splat(0x1p24f), x));
  Floats y = logOfSplit(n - hn::IfThenElseZero(small, splat(24)), m);
  y = hn::IfThenElse(x < splat(kInfinity), y, x);
  y = hn::IfThenElse(x == zeros(), splat(-kInfinity), y);
  return hn::IfThenElse(x < zeros(), hn::NaN(kFloats), y);
}

HWY_INLINE Floats log1p(Floats x) {
  // log(u + lost) = log u + lost / u, to first order in what the rounding of u lost.
  const Floats u = x + splat(1);
  const Floats correction = hn::IfThenElseZero(isPositiveNormal(u), (x - (u - splat(1))) / u);
  return hn::CopySign(log(u) + correction, x);
}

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
  const auto [n, m] = splitForLog(x);
  const Floats f = m - splat(1);
  const FloatPair divisor = exactSum(splat(2), f);
  const Floats s = f / divisor.high;
  const Floats remainder = hn::NegMulAdd(s, divisor.low, mulAdd(hn::Neg(s), divisor.high, f));
  const Floats z = s * s;
  const Floats series = s * z * polynomial(z, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9, 2.f / 11);
  const Floats correction = remainder / divisor.high * polynomial(z, 2.f, 2.f);
  const FloatPair head = exactSum(n * splat(kLog2High), s + s);
  return exactSum(head.high, series + hn::MulAdd(n, splat(kLog2Low), head.low + correction));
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
  return hn::IfThenElse(covered, power, eachLane<::powf>(x, y));
}

// Past this, three floats of pi are too few.
constexpr float kLargestReducedAngle = 0x1p17f;

/// (-1)^n sin(a - (n - shift) pi), for the integer n that leaves an angle within pi / 2.
HWY_INLINE Floats shiftedSine(Floats a, float shift) {
  const Floats rounded =
      mulAdd(a, splat(std::numbers::inv_pi_v<float>), splat(shift)) + splat(kRounder);
  const Floats turns = rounded - splat(kRounder) - splat(shift);
  Floats r = mulAdd(turns, splat(-0x1.921fb6p+1f), a);
  r = mulAdd(turns, splat(0x1.777a5cp-24f), r);
  r = mulAdd(turns, splat(0x1.ee59dap-49f), r);
  const Floats z = r * r;
  const Floats p = polynomial(z, -0.166666582f, 0.00833303388f, -0.000198072885f, 2.60072284e-06f);
  const Floats sign = hn::BitCast(kFloats, hn::ShiftLeft<31>(hn::BitCast(kInts, rounded)));
  return hn::Xor(hn::MulAdd(r * z, p, r), sign);
}

template <auto Function>
HWY_INLINE Floats mendHugeAngles(Floats x, Floats y) {
  const Mask huge = hn::Abs(x) > splat(kLargestReducedAngle);
  if (HWY_LIKELY(hn::AllFalse(kFloats, huge))) return y;
  return hn::IfThenElse(huge, eachLane<Function>(x), y);
}

HWY_INLINE Floats sin(Floats x) {
  const Floats sign = hn::And(x, hn::SignBit(kFloats));
  return mendHugeAngles<::sinf>(x, hn::Xor(shiftedSine(hn::Abs(x), 0), sign));
}

HWY_INLINE Floats cos(Floats x) { return mendHugeAngles<::cosf>(x, shiftedSine(x, 0.5f)); }

/// For a >= 0, the normal distribution's tail 1 - Phi(a) is bell * ratio, with bell exp(-a^2 / 2).
struct NormalTail {
  Floats bell;
  Floats ratio;
};

HWY_INLINE NormalTail normalTail(Floats unbounded) {
  constexpr float kReach = 13.1f;  // the bell is about to turn subnormal
  const Mask vanishes = unbounded > splat(kReach);
  const Floats a = hn::IfThenZeroElse(vanishes, unbounded);
  // The rounding of a^2 would cost up to 80 ulp, so the exact product goes into the remainder.
  const Floats minusHalfA = a * splat(-0.5f);
  const Floats n = splitForExp(minusHalfA * a).n;
  const Floats r = hn::NegMulAdd(n, splat(kLog2Low), mulAdd(minusHalfA, a, n * splat(-kLog2High)));
  const Floats scale = hn::IfThenZeroElse(vanishes, powerOfTwo(n));
  const Floats t = splat(1) / hn::MulAdd(a, splat(0.3125f), splat(1));
  const Floats p =
      polynomial(t - splat(0.5f), 0.229964942f, 0.333628416f, 0.33230713f, 0.185026944f,
                 -0.00834379997f, -0.0815985873f, -0.0119936168f, 0.0351544172f);
  return {(expm1NearZero(r) + splat(1)) * scale, t * p};
}

HWY_INLINE Floats gelu(Floats x) {
  const auto [bell, ratio] = normalTail(hn::Abs(x));
  const Floats tail = bell * ratio;
  return x * hn::IfThenElse(x < zeros(), tail, splat(1) - tail);
}

HWY_INLINE Floats geluSlope(Floats x) {
  constexpr float kPeakDensity = 0.398942280f;  // 1 / sqrt(2 pi)
  const Floats a = hn::Abs(x);
  const auto [bell, ratio] = normalTail(a);
  const Floats atMinusA = bell * hn::NegMulAdd(a, splat(kPeakDensity), ratio);
  return hn::IfThenElse(x < zeros(), atMinusA, splat(1) - atMinusA);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats a = hn::Abs(x);
  const Floats p = polynomial(a * a, 0.128379166f, -0.37612626f, 0.112835832f, -0.0268536918f,
                              0.00518807396f, -0.00080078782f, 7.8461082e-05f);
  const auto [bell, ratio] = normalTail(a * splat(std::numbers::sqrt2_v<float>));
  const Floats far = hn::NegMulAdd(bell + bell, ratio, splat(1));
  return hn::CopySign(hn::IfThenElse(a < splat(1), hn::MulAdd(a, p, a), far), x);
}

}  // namespace regrad::kernels::HWY_NAMESPACE::vec
HWY_AFTER_NAMESPACE();

#endif
