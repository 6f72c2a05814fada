// Loops over float32 vectors that never touch memory past the end of an array.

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

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::vec {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::RebindToSigned<hn::ScalableTag<float>> kInts;
using Floats = hn::Vec<decltype(kFloats)>;
using Mask = decltype(hn::FirstN(kFloats, 0));
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLeastNormal = std::numeric_limits<float>::min();

HWY_INLINE Floats splat(float x) { return hn::Set(kFloats, x); }
HWY_INLINE Floats zeros() { return hn::Zero(kFloats); }
HWY_INLINE float sumOfLanes(Floats v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }

#if HWY_TARGET == HWY_EMU128
/// Takes the place of Highway's, which in version 1.4 gives 0 for any division by 0. `/=` and
/// hn::Div still lead to that one.
HWY_INLINE Floats operator/(Floats a, Floats b) {
  for (int64_t i = 0; i < kLanes; ++i) a.raw[i] /= b.raw[i];
  return a;
}
#endif

HWY_INLINE float maxOfLanes(Floats v) {
#if HWY_TARGET == HWY_EMU128  // whose search starts from the lowest finite number
  if (hn::AllTrue(kFloats, v == splat(-kInfinity))) return -kInfinity;
#endif
  return hn::GetLane(hn::MaxOfLanes(kFloats, v));
}

/// `x` within bounds that are numbers. NaN stays.
HWY_INLINE Floats bounded(Floats x, Floats low, Floats high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Min(high, hn::Max(low, x));  // which give their second operand for NaN
#else
  x = hn::IfThenElse(x < low, low, x);
  return hn::IfThenElse(high < x, high, x);
#endif
}

/// A whole vector of each array, from element `at`.
struct Whole {
  int64_t at;

  HWY_INLINE Floats load(const float* array) const { return hn::LoadU(kFloats, array + at); }
  HWY_INLINE void store(Floats v, float* array) const { hn::StoreU(v, kFloats, array + at); }
  HWY_INLINE Floats padded(Floats v, float /*padding*/) const { return v; }
};

/// The `count` elements from `at`, which are at most kLanes. The other lanes load as 0.
struct Partial {
  int64_t at;
  int64_t count;

  HWY_INLINE Floats load(const float* array) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, array + at);
#else
    std::array<float, kLanes> lanes{};
    std::copy_n(array + at, std::min(count, kLanes), lanes.data());
    return hn::LoadU(kFloats, lanes.data());
#endif
  }

  HWY_INLINE void store(Floats v, float* array) const {
#if HWY_TARGET == HWY_AVX2
    // A masked store takes over ten cycles on AMD's cores.
    if (HWY_UNLIKELY(count == kLanes)) return Whole{at}.store(v, array);
    const hn::FixedTag<float, 4> four;
    float* to = array + at;
    auto rest = hn::LowerHalf(v);
    if ((count & 4) != 0) {
      hn::StoreU(rest, four, to);
      rest = hn::UpperHalf(four, v);
    }
    if ((count & 2) != 0) {
      hn::StoreU(hn::LowerHalf(rest), hn::FixedTag<float, 2>(), to + (count & 4));
      rest = hn::ShiftRightLanes<2>(four, rest);
    }
    if ((count & 1) != 0) to[count - 1] = hn::GetLane(rest);
#elif HWY_ARCH_X86 && HWY_TARGET < HWY_AVX2
    hn::BlendedStore(v, hn::FirstN(kFloats, count), kFloats, array + at);
#else
    std::array<float, kLanes> lanes;
    hn::StoreU(v, kFloats, lanes.data());
    std::copy_n(lanes.data(), std::min(count, kLanes), array + at);
#endif
  }

  /// `v`, with `padding` in the lanes past the end.
  HWY_INLINE Floats padded(Floats v, float padding) const {
    return hn::IfThenElse(hn::FirstN(kFloats, count), v, splat(padding));
  }
};

/// Calls visit(Whole) for each vector of [begin, end), and visit(Partial) for what remains.
template <class Visit>
HWY_INLINE HWY_FLATTEN void forEachVector(int64_t begin, int64_t end, Visit visit) {
  for (; begin + kLanes <= end; begin += kLanes) visit(Whole{begin});
  if (begin < end) visit(Partial{begin, end - begin});
}

/// Combines term(part) lane by lane over [begin, end), in four chains to hide the latency.
template <class Term, class Combine>
HWY_INLINE Floats reduce(int64_t begin, int64_t end, float identity, Term term, Combine combine) {
  Floats a = splat(identity);
  Floats b = a;
  Floats c = a;
  Floats d = a;
  for (; begin + 4 * kLanes <= end; begin += 4 * kLanes) {
    a = combine(a, term(Whole{begin}));
    b = combine(b, term(Whole{begin + kLanes}));
    c = combine(c, term(Whole{begin + 2 * kLanes}));
    d = combine(d, term(Whole{begin + 3 * kLanes}));
  }
  forEachVector(begin, end, [&](auto part) { a = combine(a, part.padded(term(part), identity)); });
  return combine(combine(a, b), combine(c, d));
}

/// The sum of term(part) over [0, count). It adds blocks, so that no chain of roundings is long.
template <class Term>
HWY_INLINE HWY_FLATTEN float sumOver(int64_t count, Term term) {
  constexpr int64_t kBlock = 128 * kLanes;
  const auto add = [](auto a, auto b) { return a + b; };
  double sum = 0;
  for (int64_t begin = 0; begin < count; begin += kBlock) {
    sum += sumOfLanes(reduce(begin, std::min(count, begin + kBlock), 0, term, add));
  }
  return static_cast<float>(sum);
}

/// The greatest of x[0, count). A NaN may or may not be passed over.
HWY_INLINE HWY_FLATTEN float maxOf(const float* x, int64_t count) {
  const Floats greatest = reduce(
      0, count, -kInfinity, [x](auto part) { return part.load(x); },
      [](auto a, auto b) { return hn::Max(a, b); });
  return maxOfLanes(greatest);
}

}  // namespace regrad::kernels::HWY_NAMESPACE::vec
HWY_AFTER_NAMESPACE();

#endif
