// The formats of base/compact.hpp, a block at a time.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_COMPACT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_COMPACT_INL
#undef REGRAD_KERNELS_COMPACT_INL
#else
#define REGRAD_KERNELS_COMPACT_INL
#endif

#include "base/compact.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::compact {

using namespace vec;

constexpr hn::RebindToUnsigned<hn::ScalableTag<float>> kWords;
using Bits = hn::Vec<decltype(kInts)>;

template <Compact Format>
using Code = std::conditional_t<Format == Compact::bfloat16, uint16_t, uint8_t>;

/// The bits of a float32's mantissa that an 8-bit code lacks.
constexpr int kDropped = 23 - kCompactMantissa;
/// The bits of 2^127, at which 8-bit codes saturate.
constexpr int32_t kGreatest = 254 << 23;

HWY_INLINE Bits each(int32_t x) { return hn::Set(kInts, x); }
HWY_INLINE Bits bitsIn(Floats x) { return hn::BitCast(kInts, x); }
HWY_INLINE Floats floatsOf(Bits x) { return hn::BitCast(kFloats, x); }

inline uint32_t hashed(uint32_t x) {
  for (const auto [shift, factor] : kHashRounds) x = (x ^ x >> shift) * factor;
  return x;
}

constexpr auto kNoiseOffsets = [] {
  std::array<uint32_t, kCompactBlock> offsets{};
  for (uint32_t i = 0; i < kCompactBlock; ++i) offsets[i] = i * kNoiseStride;
  return offsets;
}();

/// `Count` random bits for the elements from `at` of the block that has that number.
template <int Count>
HWY_INLINE Bits noiseAt(uint32_t number, int64_t at) {
  const auto x = hn::LoadU(kWords, kNoiseOffsets.data() + at) + hn::Set(kWords, number);
  return hn::BitCast(kInts, hn::ShiftRight<32 - Count>(x));
}

/// The exponent field of a block's least normal number. Its greatest number may round up.
template <Compact Format>
HWY_INLINE int fieldFor(const float* values) {
  Bits most = hn::Zero(kInts);
#pragma GCC unroll 8
  for (int64_t at = 0; at < kCompactBlock; at += kLanes)
    most = hn::Max(most, hn::And(bitsIn(Whole{at}.load(values)), each(INT32_MAX)));
  const int greatest = std::min(hn::GetLane(hn::MaxOfLanes(kInts, most)), kGreatest);
  const int top = (greatest + (1 << kDropped) - 1) >> 23;
  return std::max(top - exponentSpanOf(Format), kLeastCompactField);
}

// A subnormal code, read as a normal number, is the mean of its value and the least normal one.

template <Compact Format>
HWY_INLINE Floats decoded(Bits code, int field) {
  const Bits rest = Format == Compact::signed8 ? hn::And(code, each(127)) : code;
  const Floats plain = floatsOf(hn::ShiftLeft<kDropped>(rest) + each((field - 1) << 23));
  const Floats size = hn::Min(plain, (plain - floatsOf(each(field << 23))) + plain);
  if constexpr (Format == Compact::unsigned8) return size;
  return hn::Or(size, floatsOf(hn::ShiftLeft<24>(code - rest)));
}

/// The noise is added to the bits that are then cut off, and its carry is the rounding up.
template <Compact Format>
HWY_INLINE Bits encoded(Floats x, int field, Bits noise) {
  const Bits half = each((field - 1) << 23);
  const Floats size = floatsOf(hn::Min(hn::And(bitsIn(x), each(INT32_MAX)), each(kGreatest)));
  const Floats plain = hn::Max(size, hn::MulAdd(splat(0.5f), size, floatsOf(half)));
  const Bits code = hn::ShiftRight<kDropped>(bitsIn(plain) - half + noise);
  if constexpr (Format == Compact::unsigned8) return hn::Max(code, hn::Min(bitsIn(size), each(1)));
  return hn::Or(code, hn::And(hn::ShiftRight<24>(bitsIn(x)), each(128)));
}

template <class T>
HWY_INLINE void storeCodes(Bits code, T* to) {
  const hn::Rebind<T, hn::ScalableTag<float>> codes;
  hn::StoreU(hn::DemoteTo(codes, code), codes, to);
}

/// Stores the bytes of code(at) for a block.
template <class CodeAt>
HWY_INLINE void storeBytes(uint8_t* to, CodeAt code) {
#if HWY_TARGET == HWY_AVX2
  // Four vectors take as many shuffles as one.
  for (int64_t at = 0; at < kCompactBlock; at += 4 * kLanes) {
    const __m256i ab = _mm256_packus_epi32(code(at).raw, code(at + kLanes).raw);
    const __m256i cd = _mm256_packus_epi32(code(at + 2 * kLanes).raw, code(at + 3 * kLanes).raw);
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + at),
                        _mm256_permutevar8x32_epi32(_mm256_packus_epi16(ab, cd), order));
  }
#else
  for (int64_t at = 0; at < kCompactBlock; at += kLanes) storeCodes(code(at), to + at);
#endif
}

/// The memory that a Block works in. It lies apart, so that the Block can stay in registers.
template <Compact Format>
struct Room {
  HWY_ALIGN std::array<float, kCompactBlock> values;  ///< until the block's exponent is known
  std::array<Code<Format>, kCompactBlock> last;       ///< the codes of a short block, padded
};

/// One block of a tensor's parts, of `length` elements from `begin`. It is read, written or both,
/// a vector at a time. The lanes past its end load as zeros, and must be stored so.
template <Compact Format>
class Block {
 public:
  HWY_INLINE Block(Room<Format>& room, int64_t begin, int64_t length)
      : room_(room), begin_(begin), length_(length) {}

  HWY_INLINE void readFrom(const void* const* parts) {
    from_ = static_cast<const Code<Format>*>(parts[0]) + begin_;
    if constexpr (kIsBytes) {
      // State starts as zeros, and so do its fields.
      field_ = std::max<int>(static_cast<const uint8_t*>(parts[1])[index()], kLeastCompactField);
    }
    if (HWY_LIKELY(isWhole())) return;
    room_.last.fill(0);
    std::copy_n(from_, length_, room_.last.begin());
    from_ = room_.last.data();
  }

  HWY_INLINE void writeTo(void* const* parts, int64_t salt) {
    parts_ = parts;
    to_ = isWhole() ? static_cast<Code<Format>*>(parts[0]) + begin_ : room_.last.data();
    number_ = hashed(static_cast<uint32_t>(salt + index()));
    if (HWY_UNLIKELY(!isWhole())) room_.values.fill(0);
  }

  HWY_INLINE Floats load(auto part) const {
    const hn::Rebind<Code<Format>, hn::ScalableTag<float>> codes;
    const Bits code = hn::PromoteTo(kInts, hn::LoadU(codes, from_ + part.at));
    if constexpr (kIsBytes) return decoded<Format>(code, field_);
    return floatsOf(hn::ShiftLeft<16>(code));
  }

  HWY_INLINE void store(Floats x, auto part) const {
    if constexpr (kIsBytes) {
      Whole{part.at}.store(x, room_.values.data());
    } else {
      const auto sum = hn::BitCast(kWords, x) + hn::BitCast(kWords, noiseAt<16>(number_, part.at));
      storeCodes(hn::BitCast(kInts, hn::ShiftRight<16>(sum)), to_ + part.at);
    }
  }

  /// After the last `store`.
  HWY_INLINE void finish() const {
    if constexpr (kIsBytes) {
      const float* values = room_.values.data();
      const int field = fieldFor<Format>(values);
      static_cast<uint8_t*>(parts_[1])[index()] = static_cast<uint8_t>(field);
      storeBytes(to_, [&](int64_t at) {
        return encoded<Format>(Whole{at}.load(values), field, noiseAt<kDropped>(number_, at));
      });
    }
    if (HWY_UNLIKELY(!isWhole()))
      std::copy_n(to_, length_, static_cast<Code<Format>*>(parts_[0]) + begin_);
  }

 private:
  static constexpr bool kIsBytes = Format != Compact::bfloat16;

  HWY_INLINE bool isWhole() const { return length_ == kCompactBlock; }
  HWY_INLINE int64_t index() const { return begin_ / kCompactBlock; }

  Room<Format>& room_;
  int64_t begin_, length_;
  const Code<Format>* from_ = nullptr;
  int field_ = 0;  ///< of what is read
  void* const* parts_ = nullptr;
  Code<Format>* to_ = nullptr;
  uint32_t number_ = 0;
};

}  // namespace regrad::kernels::HWY_NAMESPACE::compact
HWY_AFTER_NAMESPACE();

#endif
