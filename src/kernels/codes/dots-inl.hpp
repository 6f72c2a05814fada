// Dot products of the small integers that lie side by side in each 32-bit lane. Highway 1.0 has
// none of these instructions.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_CODES_DOTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_CODES_DOTS_INL
#undef REGRAD_KERNELS_CODES_DOTS_INL
#else
#define REGRAD_KERNELS_CODES_DOTS_INL
#endif

#include <cstring>

#include "base/memory.hpp"
#include "kernels/instruction_set.hpp"
#include "kernels/vector-inl.hpp"

#undef REGRAD_X86
#undef REGRAD_NEON
#define REGRAD_X86 (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)
#define REGRAD_NEON (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_EMU128 && HWY_TARGET != HWY_SCALAR)

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::vec {

using Words = hn::Vec<decltype(kInts)>;

HWY_INLINE Words words(int32_t x) { return hn::Set(kInts, x); }

/// From any address, of any type.
HWY_INLINE Words loadWords(const void* from) {
  Words v;
  std::memcpy(&v.raw, from, sizeof v.raw);
  return v;
}
HWY_INLINE void storeWords(Words v, void* to) { std::memcpy(to, &v.raw, sizeof v.raw); }

/// The four bytes at `from` in each lane. On some cores only a float is spread by its load alone.
HWY_INLINE Words spreadWord(const void* from) {
  float word = 0;
  std::memcpy(&word, from, sizeof word);
  return hn::BitCast(kInts, splat(word));
}

/// Keeps the compiler from loading `v` twice, and from putting off the addition that makes it.
HWY_INLINE Words pinned(Words v) {
#if REGRAD_X86
  asm("" : "+v"(v.raw));
#endif
  return v;
}

/// By number, since the address may lie past the end of its array.
HWY_INLINE void prefetch(uintptr_t address, int64_t bytes) {
#pragma GCC unroll 4
  for (int64_t at = 0; at < bytes; at += kAlignment)
    __builtin_prefetch(reinterpret_cast<const void*>(address + at));  // NOLINT(*-no-int-to-ptr)
}

/// Byte `i` of each lane, as a signed number.
HWY_INLINE Words signedByte(Words v, int i) {
  return hn::ShiftRight<24>(hn::ShiftLeftSame(v, 24 - 8 * i));
}

/// How the processor multiplies bytes. A `Native` one has AVX-512 VNNI, or NEON's dot product.
template <bool Native>
struct Dots {
  /// Whether products of bytes are added in 16 bits, where they saturate. Whole bytes must then be
  /// widened, and go through `addPairs`.
  static constexpr bool kSaturates = REGRAD_X86 && !Native;
  /// Of the first operand of `addQuads`. The second is always signed.
  static constexpr bool kFirstIsSigned = REGRAD_NEON;

  using Half = int16_t;

  /// Adds the four products of the bytes of each lane to `sum`, which is zero or came from here,
  /// and which only `total` can read. With kSaturates, `a` must be below 16, `b` within 127 of 0,
  /// and a sum take at most eight steps.
  static HWY_INLINE Words addQuads(Words sum, Words a, Words b) {
#if REGRAD_X86
    if constexpr (Native) {
      asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
      return sum;
    } else {
      const hn::Repartition<int16_t, hn::ScalableTag<float>> halves;
      return pinned(
          hn::BitCast(kInts, hn::BitCast(halves, sum) + hn::BitCast(halves, pairsOfBytes(a, b))));
    }
#elif REGRAD_NEON
    if constexpr (Native) {
      asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
          : "+w"(sum.raw)
          : "w"(a.raw), "w"(b.raw));
      return sum;
    } else {
      const int8x16_t left = vreinterpretq_s8_s32(a.raw), right = vreinterpretq_s8_s32(b.raw);
      return sum + Words(vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right))),
                                    vpaddlq_s16(vmull_high_s8(left, right))));
    }
#else
    for (int i = 0; i < 4; ++i)
      sum = sum + hn::And(signedByte(a, i), words(0xFF)) * signedByte(b, i);
    return sum;
#endif
  }

  static HWY_INLINE Words total(Words sum) {
#if REGRAD_X86
    if constexpr (kSaturates) return pairsOfHalves(sum, words(0x10001));
#endif
    return sum;
  }

#if REGRAD_X86
  /// Adds the two products of the int16 halves of each lane. Given the instructions one by one, the
  /// compiler moves the sums between registers, and runs out of them.
  static HWY_INLINE Words addPairs(Words sum, Words a, Words b) {
    Words pairs;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(pairs.raw)
        : "v"(a.raw), "v"(b.raw));
    return sum;
  }

 private:
#endif
#if HWY_TARGET == HWY_AVX3
  static HWY_INLINE Words pairsOfBytes(Words a, Words b) {
    return {_mm512_maddubs_epi16(a.raw, b.raw)};
  }
  static HWY_INLINE Words pairsOfHalves(Words a, Words b) {
    return {_mm512_madd_epi16(a.raw, b.raw)};
  }
#elif HWY_TARGET == HWY_AVX2
  static HWY_INLINE Words pairsOfBytes(Words a, Words b) {
    return {_mm256_maddubs_epi16(a.raw, b.raw)};
  }
  static HWY_INLINE Words pairsOfHalves(Words a, Words b) {
    return {_mm256_madd_epi16(a.raw, b.raw)};
  }
#endif
};

/// make(Dots<...>()), for those of this processor.
template <class Make>
auto withDots(Make make) {
#if HWY_TARGET == HWY_AVX3 || REGRAD_NEON
  if (hasByteDots()) return make(Dots<true>());
#endif
  return make(Dots<false>());
}

}  // namespace regrad::kernels::HWY_NAMESPACE::vec
HWY_AFTER_NAMESPACE();

#endif
