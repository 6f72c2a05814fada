// Loops over vectors of float32 or float64 that never touch memory past the end of an array.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_VECTOR_INL
#undef REGRAD_KERNELS_VECTOR_INL
#else
#define REGRAD_KERNELS_VECTOR_INL
#endif

#include "kernels/simd.hpp"

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "kernels/real.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::vec {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
constexpr hn::ScalableTag<T> kTag;
template <class T>
constexpr hn::RebindToSigned<hn::ScalableTag<T>> kIntTag;
template <class T>
using Vec = hn::Vec<hn::ScalableTag<T>>;
template <class T>
using MaskOf = decltype(hn::FirstN(kTag<T>, 0));
template <class T>
constexpr int64_t kLanesOf = hn::MaxLanes(kTag<T>);
template <class V>
using LaneOf = hn::TFromV<V>;
/// A parameter that is converted to T, and says nothing of what T is.
template <class T>
using As = std::type_identity_t<T>;

// For the kernels that have only float32, which is the default of all else here too.
constexpr auto kFloats = kTag<float>;
constexpr auto kInts = kIntTag<float>;
using Floats = Vec<float>;
using Mask = MaskOf<float>;
constexpr int64_t kLanes = kLanesOf<float>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
template <class T>
constexpr T kLeastNormal = std::numeric_limits<T>::min();

template <class T = float>
HWY_INLINE Vec<T> splat(As<T> x) {
  return hn::Set(kTag<T>, x);
}
template <class T = float>
HWY_INLINE Vec<T> zeros() {
  return hn::Zero(kTag<T>);
}
template <class V, class T = LaneOf<V>>
HWY_INLINE T sumOfLanes(V v) {
  return hn::GetLane(hn::SumOfLanes(kTag<T>, v));
}

#if HWY_TARGET == HWY_EMU128
/// Takes the place of Highway's, which in version 1.4 gives 0 for any division by 0. `/=` and
/// hn::Div still lead to that one.
template <class V>
HWY_INLINE V quotient(V a, V b) {
  for (int64_t i = 0; i < kLanesOf<LaneOf<V>>; ++i) a.raw[i] /= b.raw[i];
  return a;
}
HWY_INLINE Vec<float> operator/(Vec<float> a, Vec<float> b) { return quotient(a, b); }
HWY_INLINE Vec<double> operator/(Vec<double> a, Vec<double> b) { return quotient(a, b); }
#endif

template <class V, class T = LaneOf<V>>
HWY_INLINE T maxOfLanes(V v) {
#if HWY_TARGET == HWY_EMU128  // whose search starts from the lowest finite number
  if (hn::AllTrue(kTag<T>, v == splat<T>(-kInfinity))) return -kInfinity;
#endif
  return hn::GetLane(hn::MaxOfLanes(kTag<T>, v));
}

/// `x` within bounds that are numbers. NaN stays.
template <class V>
HWY_INLINE V bounded(V x, V low, V high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Min(high, hn::Max(low, x));  // which give their second operand for NaN
#else
  x = hn::IfThenElse(x < low, low, x);
  return hn::IfThenElse(high < x, high, x);
#endif
}

/// A whole vector of each array, from element `at`.
template <class T = float>
struct Whole {
  int64_t at;
  static constexpr int64_t count = kLanesOf<T>;

  HWY_INLINE Vec<T> load(const T* array) const { return hn::LoadU(kTag<T>, array + at); }
  HWY_INLINE void store(Vec<T> v, T* array) const { hn::StoreU(v, kTag<T>, array + at); }
  HWY_INLINE Vec<T> padded(Vec<T> v, T /*padding*/) const { return v; }
};
Whole(int64_t) -> Whole<>;

#if HWY_TARGET == HWY_AVX2
/// Fewer elements than `d` has, by halves. A masked store takes over ten cycles on AMD's cores.
template <class D>
HWY_INLINE void storeFirst(D /*d*/, hn::Vec<D> v, hn::TFromD<D>* to, int64_t count) {
  constexpr hn::Half<D> kHalf;
  constexpr int64_t kWidth = hn::MaxLanes(kHalf);
  auto rest = hn::LowerHalf(kHalf, v);
  if ((count & kWidth) != 0) {
    hn::StoreU(rest, kHalf, to);
    if constexpr (kWidth > 1) rest = hn::UpperHalf(kHalf, v);
  }
  if constexpr (kWidth > 1) storeFirst(kHalf, rest, to + (count & kWidth), count);
}
#endif

/// The `count` elements from `at`, which are at most a vector. The other lanes load as 0.
template <class T = float>
struct Partial {
  int64_t at;
  int64_t count;

  HWY_INLINE Vec<T> load(const T* array) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    return hn::MaskedLoad(hn::FirstN(kTag<T>, count), kTag<T>, array + at);
#else
    std::array<T, kLanesOf<T>> lanes{};
    std::copy_n(array + at, std::min(count, kLanesOf<T>), lanes.data());
    return hn::LoadU(kTag<T>, lanes.data());
#endif
  }

  HWY_INLINE void store(Vec<T> v, T* array) const {
#if HWY_TARGET == HWY_AVX2
    if (HWY_UNLIKELY(count == kLanesOf<T>)) return Whole<T>{at}.store(v, array);
    storeFirst(kTag<T>, v, array + at, count);
#elif HWY_ARCH_X86 && HWY_TARGET < HWY_AVX2
    hn::BlendedStore(v, hn::FirstN(kTag<T>, count), kTag<T>, array + at);
#else
    std::array<T, kLanesOf<T>> lanes;
    hn::StoreU(v, kTag<T>, lanes.data());
    std::copy_n(lanes.data(), std::min(count, kLanesOf<T>), array + at);
#endif
  }

  /// `v`, with `padding` in the lanes past the end.
  HWY_INLINE Vec<T> padded(Vec<T> v, T padding) const {
    return hn::IfThenElse(hn::FirstN(kTag<T>, count), v, splat<T>(padding));
  }
};
Partial(int64_t, int64_t) -> Partial<>;

/// Calls visit(Whole) for each vector of [begin, end), and visit(Partial) for what remains.
template <class T = float, class Visit>
HWY_INLINE HWY_FLATTEN void forEachVector(int64_t begin, int64_t end, Visit visit) {
  for (; begin + kLanesOf<T> <= end; begin += kLanesOf<T>) visit(Whole<T>{begin});
  if (begin < end) visit(Partial<T>{begin, end - begin});
}

/// Combines term(part) lane by lane over [begin, end), in four chains to hide the latency.
template <class T = float, class Term, class Combine>
HWY_INLINE Vec<T> reduce(int64_t begin, int64_t end, As<T> identity, Term term, Combine combine) {
  constexpr int64_t kStep = kLanesOf<T>;
  Vec<T> a = splat<T>(identity);
  Vec<T> b = a;
  Vec<T> c = a;
  Vec<T> d = a;
  for (; begin + 4 * kStep <= end; begin += 4 * kStep) {
    a = combine(a, term(Whole<T>{begin}));
    b = combine(b, term(Whole<T>{begin + kStep}));
    c = combine(c, term(Whole<T>{begin + 2 * kStep}));
    d = combine(d, term(Whole<T>{begin + 3 * kStep}));
  }
  forEachVector<T>(begin, end,
                   [&](auto part) { a = combine(a, part.padded(term(part), identity)); });
  return combine(combine(a, b), combine(c, d));
}

/// The sum of term(part) over [0, count). It adds blocks, so that no chain of roundings is long.
template <class T = float, class Term>
HWY_INLINE HWY_FLATTEN T sumOver(int64_t count, Term term) {
  constexpr int64_t kBlock = 128 * kLanesOf<T>;
  const auto add = [](auto a, auto b) { return a + b; };
  double sum = 0;
  for (int64_t begin = 0; begin < count; begin += kBlock) {
    sum += sumOfLanes(reduce<T>(begin, std::min(count, begin + kBlock), 0, term, add));
  }
  return static_cast<T>(sum);
}

/// The greatest of x[0, count). A NaN may or may not be passed over.
template <class T>
HWY_INLINE HWY_FLATTEN T maxOf(const T* x, int64_t count) {
  const Vec<T> greatest = reduce<T>(
      0, count, -kInfinity, [x](auto part) { return part.load(x); },
      [](auto a, auto b) { return hn::Max(a, b); });
  return maxOfLanes(greatest);
}

}  // namespace regrad::kernels::HWY_NAMESPACE::vec
HWY_AFTER_NAMESPACE();

#endif
