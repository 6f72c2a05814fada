// Exponentials and logarithms of float32 and float64 vectors, within a few ulp on the whole range.
// A lane's result never depends on its neighbours.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_MATH_INL
#undef REGRAD_KERNELS_MATH_INL
#else
#define REGRAD_KERNELS_MATH_INL
#endif

#include <cmath>
#include <numbers>

#include "kernels/precision.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::vec {

/// Applies a scalar function to each lane.
template <class V, class... More, class T = LaneOf<V>>
HWY_NOINLINE V eachLane(As<T (*)(T, LaneOf<More>...)> function, V first, More... more) {
  const auto spill = [](auto v) {
    std::array<T, kLanesOf<T>> lanes;
    hn::StoreU(v, kTag<T>, lanes.data());
    return lanes;
  };
  std::array<T, kLanesOf<T>> result;
  [&](const auto&... lanes) {
    for (int64_t i = 0; i < kLanesOf<T>; ++i) result[i] = function(lanes[i]...);
  }(spill(first), spill(more)...);
  return hn::LoadU(kTag<T>, result.data());
}

/// `y`, but function(x) in the rare lanes that vectors do not cover.
template <class V, class T = LaneOf<V>>
HWY_INLINE V mended(V y, MaskOf<LaneOf<V>> rare, As<T (*)(T)> function, V x) {
  if (HWY_LIKELY(hn::AllFalse(kTag<T>, rare))) return y;
  return hn::IfThenElse(rare, eachLane(function, x), y);
}

inline float scalarMulAdd(float a, float b, float c) {
  return static_cast<float>(double{a} * b + c);
}
inline double scalarMulAdd(double a, double b, double c) { return std::fma(a, b, c); }

/// a b + c, with the product exact on every target.
template <class V>
HWY_INLINE V mulAdd(V a, V b, V c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  return eachLane(scalarMulAdd, a, b, c);
#endif
}

// The coefficients are template arguments, since g++ would otherwise load them anew in each turn of
// a loop.
template <const auto& kC, size_t kFirst, size_t kStep, class V, class T = LaneOf<V>>
HWY_INLINE V horner(V x) {
  constexpr T kCoefficient = kC[kFirst];
  if constexpr (kFirst + kStep >= kC.size()) {
    return splat<T>(kCoefficient);
  } else {
    return hn::MulAdd(horner<kC, kFirst + kStep, kStep>(x), x, splat<T>(kCoefficient));
  }
}

/// c0 + c1 x + c2 x^2 + ... A long one has two chains, so that it waits half as long.
template <const auto& kC, class V>
HWY_INLINE V polynomial(V x) {
  if constexpr (kC.size() < 10) {
    return horner<kC, 0, 1>(x);
  } else {
    return hn::MulAdd(horner<kC, 1, 2>(x * x), x, horner<kC, 0, 2>(x * x));
  }
}

/// These keep a NaN in x on every target, as Min and Max do only on x86.
template <class V, class T = LaneOf<V>>
HWY_INLINE V atMost(V x, LaneOf<V> most) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) return hn::Min(splat<T>(most), x);
  return hn::IfThenElse(x > splat<T>(most), splat<T>(most), x);
}
template <class V, class T = LaneOf<V>>
HWY_INLINE V atLeast(V x, LaneOf<V> least) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) return hn::Max(splat<T>(least), x);
  return hn::IfThenElse(x < splat<T>(least), splat<T>(least), x);
}

template <class T>
constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
template <class T>
constexpr T kExponentBias = std::numeric_limits<T>::max_exponent - 1;
/// Adding this rounds a far smaller number to an integer, which the low bits of the sum then hold.
template <class T>
constexpr T kRounder = T{1.5} / std::numeric_limits<T>::epsilon();

template <int kBits, class V, class T = LaneOf<V>>
HWY_INLINE V shiftedLeft(V x) {
  return hn::BitCast(kTag<T>, hn::ShiftLeft<kBits>(hn::BitCast(kIntTag<T>, x)));
}

/// 2^n, for an integer n that makes it a normal number.
template <class V, class T = LaneOf<V>>
HWY_INLINE V powerOfTwo(V n) {
  return shiftedLeft<kFractionBits<T>>(n + splat<T>(kRounder<T> + kExponentBias<T>));
}

/// The integer nearest to x factor.
template <class V, class T = LaneOf<V>>
HWY_INLINE V roundedProduct(V x, LaneOf<V> factor) {
  return hn::MulAdd(x, splat<T>(factor), splat<T>(kRounder<T>)) - splat<T>(kRounder<T>);
}

/// A number as an exponent n, and what is left of it.
template <class V>
struct Reduced {
  V n;
  V rest;
};

/// x = n log 2 + r, with n an integer and |r| <= log(2) / 2.
template <class V, class T = LaneOf<V>, class P = Precision<T>>
HWY_INLINE Reduced<V> splitForExp(V x) {
  const V n = roundedProduct(x, std::numbers::log2e_v<T>);
  return {n, hn::NegMulAdd(n, splat<T>(P::kLog2Low), hn::NegMulAdd(n, splat<T>(P::kLog2High), x))};
}

template <class V, class T = LaneOf<V>>
HWY_INLINE V expm1NearZero(V r) {
  return hn::MulAdd(r * r, polynomial<Precision<T>::kExpm1>(r), r);
}

/// exp(x + low), where `low` is a rounding error of x.
template <class V, class T = LaneOf<V>, class P = Precision<T>>
HWY_INLINE V expOfSum(V x, V low) {
  const auto vanishes = x < splat<T>(P::kExpVanishes);
  const auto [n, r] = splitForExp(hn::IfThenZeroElse(vanishes, atMost(x, P::kExpOverflows)));
  // Two factors, since 2^n alone may be out of range.
  const V half = roundedProduct(n, 0.5);
  const V y = (expm1NearZero(r + low) + splat<T>(1)) * powerOfTwo(half) * powerOfTwo(n - half);
  return hn::IfThenZeroElse(vanishes, y);
}

template <class V, class T = LaneOf<V>>
HWY_INLINE V exp(V x) {
  return expOfSum(x, splat<T>(-0.0));
}

/// exp(x) for x <= 0, but 0 where that is subnormal: such numbers cost some CPUs 100 cycles each.
template <class V, class T = LaneOf<V>>
HWY_INLINE V expOfNegative(V x) {
  const auto vanishes = x < splat<T>(Precision<T>::kExpIsNormal);
  const auto [n, r] = splitForExp(hn::IfThenZeroElse(vanishes, x));
  return (expm1NearZero(r) + splat<T>(1)) * hn::IfThenZeroElse(vanishes, powerOfTwo(n));
}

/// exp(x) for x <= 88, or 0 under 1e-38. It errs by less than rounding x did, which is over ten ulp
/// at the ends of the range, and so takes fewer instructions.
HWY_INLINE Floats quickExp(Floats x) {
  static constexpr std::array kPower = {1.0f,          0.693147004f,   0.240222424f,
                                        0.0555073358f, 0.00967151299f, 0.00132647273f};
  const Floats log2e = splat(std::numbers::log2e_v<float>), bias = splat(kRounder<float> + 127);
  x = atLeast(x, -88);
  const Floats exponent = hn::MulAdd(x, log2e, bias);
  return polynomial<kPower>(mulAdd(x, log2e, bias - exponent)) * shiftedLeft<23>(exponent);
}
/// Float64 is chosen for its digits, and so takes no short cut.
HWY_INLINE Vec<double> quickExp(Vec<double> x) { return exp(x); }

template <class V, class T = LaneOf<V>, class P = Precision<T>>
HWY_INLINE V expm1(V x) {
  const auto [n, r] = splitForExp(atLeast(atMost(x, P::kExpOverflows), -2 * P::kTanhIsOne));
  // 2^n expm1(r) + (2^n - 1), halved because 2^n may be out of range.
  const V scale = powerOfTwo(n - splat<T>(1));
  const V half = hn::MulAdd(scale, expm1NearZero(r), scale - splat<T>(0.5));
  const auto isTiny = hn::Abs(x) < splat<T>(std::numeric_limits<T>::epsilon() / 4);
  return hn::IfThenElse(isTiny, x, half + half);
}

template <class V, class T = LaneOf<V>>
HWY_INLINE V tanh(V x) {
  const V a = atMost(hn::Abs(x), Precision<T>::kTanhIsOne);
  const auto [n, r] = splitForExp(a + a);
  const V scale = powerOfTwo(n);
  const V t = hn::MulAdd(scale, expm1NearZero(r), scale - splat<T>(1));  // expm1(2 a)
  return hn::CopySignToAbs(t / (t + splat<T>(2)), x);
}

/// Results under the least normal number are 0.
template <class V, class T = LaneOf<V>>
HWY_INLINE V sigmoid(V x) {
  const V e = expOfNegative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < zeros<T>(), e, splat<T>(1)) / (e + splat<T>(1));
}

/// As exact as `quickExp`, and never under 1e-37.
HWY_INLINE Floats quickSigmoid(Floats x) {
  return splat(1) / (quickExp(atMost(hn::Neg(x), 85)) + splat(1));
}
HWY_INLINE Vec<double> quickSigmoid(Vec<double> x) { return sigmoid(x); }

/// x = 2^n m, with m from sqrt(1/2) to sqrt(2), for a positive normal x.
template <class V, class T = LaneOf<V>>
HWY_INLINE Reduced<V> splitForLog(V x) {
  const auto bits = hn::BitCast(kIntTag<T>, x);
  const auto rootHalf = hn::BitCast(kIntTag<T>, splat<T>(std::numbers::sqrt2_v<T> / 2));
  const auto n = hn::ShiftRight<kFractionBits<T>>(bits - rootHalf);
  return {hn::ConvertTo(kTag<T>, n),
          hn::BitCast(kTag<T>, bits - hn::ShiftLeft<kFractionBits<T>>(n))};
}

template <class V, class T = LaneOf<V>>
HWY_INLINE V logOfSplit(V n, V m) {
  const V f = m - splat<T>(1);
  const V p = polynomial<Precision<T>::kLog1p>(f);
  return hn::MulAdd(n, splat<T>(std::numbers::ln2_v<T>), hn::MulAdd(f * f, p, f));
}

template <class V, class T = LaneOf<V>>
HWY_INLINE MaskOf<T> isPositiveNormal(V x) {
  return hn::And(x >= splat<T>(kLeastNormal<T>), x < splat<T>(kInfinity));
}

template <class V, class T = LaneOf<V>>
HWY_INLINE V log(V x) {
  if (HWY_LIKELY(hn::AllTrue(kTag<T>, isPositiveNormal(x)))) {
    const auto [n, m] = splitForLog(x);
    return logOfSplit(n, m);
  }
  constexpr int kLift = std::numeric_limits<T>::digits;
  const auto small = x < splat<T>(kLeastNormal<T>);
  const auto [n, m] = splitForLog(hn::IfThenElse(small, x * splat<T>(int64_t{1} << kLift), x));
  V y = logOfSplit(n - hn::IfThenElseZero(small, splat<T>(kLift)), m);
  y = hn::IfThenElse(x < splat<T>(kInfinity), y, x);
  y = hn::IfThenElse(x == zeros<T>(), splat<T>(-kInfinity), y);
  return hn::IfThenElse(x < zeros<T>(), hn::NaN(kTag<T>), y);
}

template <class V, class T = LaneOf<V>>
HWY_INLINE V log1p(V x) {
  // log(u + lost) = log u + lost / u, to first order in what the rounding of u lost.
  const V u = x + splat<T>(1);
  const V correction = hn::IfThenElseZero(isPositiveNormal(u), (x - (u - splat<T>(1))) / u);
  return hn::CopySign(log(u) + correction, x);
}

}  // namespace regrad::kernels::HWY_NAMESPACE::vec
HWY_AFTER_NAMESPACE();

#endif
