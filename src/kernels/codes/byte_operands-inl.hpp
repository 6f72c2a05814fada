// Brings the operands of a convolution of bytes into the forms of byte_layout.hpp.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_CODES_BYTE_OPERANDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_CODES_BYTE_OPERANDS_INL
#undef REGRAD_KERNELS_CODES_BYTE_OPERANDS_INL
#else
#define REGRAD_KERNELS_CODES_BYTE_OPERANDS_INL
#endif

#include "kernels/codes/byte_layout.hpp"
#include "kernels/codes/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::vec {

/// The zeros, shifted as their codes are.
inline int32_t zeroOfX(const ByteLayout& s, const Call& call) {
  const int32_t zero = call.in<uint8_t>(2)[0] ^ s.xFlip();
  return s.tile.takesSigned ? (zero ^ 0x80) - 128 : zero;
}
inline int32_t zeroOfW(const ByteLayout& s, const Call& call, int64_t i) {
  return (call.in<uint8_t>(3)[i] ^ s.wFlip() ^ 0x80) - 128;
}

inline bool hasZerosOfW(const ByteLayout& s, const Call& call) {
  const uint8_t* zeros = call.in<uint8_t>(3);
  return std::any_of(zeros, zeros + (s.zeroPerChannel ? s.outChannels : 1),
                     [&](uint8_t zero) { return zero != s.wFlip(); });
}

/// A worker's own memory holds a line before Winograd's transform, and later a widened panel.
/// Without widening, it has two numbers for each line of a panel.
inline int64_t workerBytes(const ByteLayout& s) {
  if (!s.tile.widens) return 4 * s.depth;
  if (!s.winograd) return 2 * s.depth * s.tile.columns;
  return std::max(s.extents.back() * s.partBytes(), 4 * s.depth * s.tile.columns);
}

/// Codes as the image holds them: flipped, and as int16 centred too.
template <class T>
HWY_INLINE void convertCodes(const uint8_t* from, int64_t count, uint8_t flip, T zero, T* to) {
  const hn::ScalableTag<T> d;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  constexpr int64_t kCount = hn::MaxLanes(d);
  int64_t i = 0;
  for (; i + kCount <= count; i += kCount) {
    const auto codes = hn::Xor(hn::LoadU(bytes, from + i), hn::Set(bytes, flip));
    if constexpr (sizeof(T) == 1) {
      hn::StoreU(codes, d, to + i);
    } else {
      hn::StoreU(hn::PromoteTo(d, codes) - hn::Set(d, zero), d, to + i);
    }
  }
  for (; i < count; ++i) to[i] = static_cast<T>((from[i] ^ flip) - (sizeof(T) == 1 ? 0 : zero));
}

/// Calls visit(tag, position) for the vectors of `count` int16, which is a multiple of 4.
template <class Visit>
HWY_INLINE HWY_FLATTEN void forEachHalves(int64_t count, Visit visit) {
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) visit(hn::ScalableTag<int16_t>(), i);
  for (; i < count; i += 4) visit(hn::CappedTag<int16_t, 4>(), i);
}

template <class T>
void transformLine(const ByteLayout& s, const T* from, T* to) {
  const int64_t channels = s.channels;
  for (int64_t row = 0; row < s.rowsInLine; ++row, from += 4 * channels, to += 6 * channels) {
    forEachHalves(channels, [=](auto d, int64_t i) {
      const auto x = [=](int64_t at) { return hn::LoadU(d, from + at * channels + i); };
      const auto times = [=](int16_t n, auto v) { return hn::Set(d, n) * v; };
      const auto store = [=](int64_t part, auto v) { hn::StoreU(v, d, to + part * channels + i); };
      const auto even = times(4, x(2)) - x(4), odd = times(4, x(1)) - x(3);
      store(0, times(6, times(4, x(0)) - times(5, x(2)) + x(4)));
      store(1, times(4, even + odd));
      store(2, times(4, even - odd));
      store(3, x(4) - x(2) + times(2, x(3) - x(1)));
      store(4, x(4) - x(2) - times(2, x(3) - x(1)));
      store(5, times(4, x(1)) - times(5, x(3)) + x(5));
    });
  }
}

template <class D>
void copyLine(const ByteLayout& s, const Call& call, int64_t line, void* image, void* own) {
  using T = std::conditional_t<D::kSaturates, int16_t, uint8_t>;
  const auto zero = static_cast<T>(zeroOfX(s, call));
  const T padding = D::kSaturates ? 0 : zero;
  const uint8_t flip = s.xFlip();
  T* to = static_cast<T*>(s.winograd ? own : image);
  const int64_t given = s.inChannels, channels = s.channels, extent = s.extents.back();
  const int64_t source = s.sourceOf(line), before = s.window.padBefore.back();
  const int64_t begin = std::clamp<int64_t>(before, 0, extent);
  const int64_t end =
      source < 0 ? begin : std::clamp(before + s.window.input.back(), begin, extent);
  std::fill(to, to + (given == channels ? begin : end) * channels, padding);
  std::fill(to + end * channels, to + extent * channels, padding);
  if (begin < end) {
    const uint8_t* from = call.in<uint8_t>(0) + (source + begin - before) * given;
    if (given == channels) {
      convertCodes(from, (end - begin) * given, flip, zero, to + begin * channels);
    } else {
      for (int64_t at = begin; at < end; ++at, from += given)
        convertCodes(from, given, flip, zero, to + at * channels);
    }
  }
  if constexpr (D::kSaturates) {
    if (s.winograd) transformLine(s, to, static_cast<T*>(image));
  }
}

/// sum(x) - depth xZero of each row, where the image holds bytes.
template <class D>
void sumRows(const ByteLayout& s, const Call& call, int64_t begin, int64_t end, int32_t* sums) {
  for (int64_t row = begin; row < end; ++row) {
    Words sum = words(0);
    for (const int64_t run : s.runs) {
      const auto* x = reinterpret_cast<const float*>(call.scratch + s.starts[row] + run);
      forEachVector(0, s.runBytes / 4, [&](auto part) {
        sum = D::addQuads(sum, hn::BitCast(kInts, part.load(x)), words(0x01010101));
      });
    }
    sums[row] =
        static_cast<int32_t>(hn::GetLane(hn::SumOfLanes(kInts, sum)) - s.depth * zeroOfX(s, call));
  }
}

/// Each line of a panel becomes two of centred int16. With Winograd there is a panel for each part.
template <class D, int Vectors>
HWY_FLATTEN void widenPanel(const ByteLayout& s, const uint8_t* panel,
                            const Words (&zeros)[Vectors], uint8_t* wide) {
  const hn::ScalableTag<typename D::Half> d;
  constexpr int64_t kLine = 4 * kLanes * Vectors;
  const int64_t tapBytes = s.channels / 4 * kLine, partBytes = s.depth / 3 / 2 * kLine;
  // These take the first two bytes of each word, or the last two, to the tops of its halves.
  const Words starts = hn::And(hn::Iota(kInts, 0), words(3)) * words(0x04040404);
  const Words pairs[] = {starts + words(0x01010000), starts + words(0x03030202)};
  const auto widenLine = [&](const uint8_t* from, uint8_t* to, auto use) {
#pragma GCC unroll 8
    for (int k = 0; k < 2 * Vectors; ++k) {
      const int64_t j = k / 2, odd = k % 2;
      const auto zero =
          hn::BitCast(d, hn::Or(hn::ShiftLeft<16>(zeros[j]), hn::And(zeros[j], words(0xFFFF))));
      const auto load = [&](int64_t tap) {
        const Words quads = loadWords(from + tap * tapBytes + 4 * kLanes * j);
        return hn::ShiftRight<8>(hn::BitCast(d, hn::TableLookupBytes(quads, pairs[odd]))) - zero;
      };
      use(load, [&](int64_t part, auto v) {
        storeWords(hn::BitCast(kInts, v), to + part * partBytes + odd * kLine + 4 * kLanes * j);
      });
    }
  };
  const bool winograd = s.winograd;
  for (const uint8_t* end = panel + s.depth / 4 * kLine; panel < end;
       panel += winograd ? 2 * tapBytes : 0) {
    for (int64_t i = 0; i < tapBytes; i += kLine, panel += kLine, wide += 2 * kLine) {
      if (!winograd) {
        widenLine(panel, wide, [](auto load, auto store) { store(0, load(0)); });
        continue;
      }
      widenLine(panel, wide, [](auto load, auto store) {
        const auto w0 = load(0), w1 = load(1), w2 = load(2);
        store(0, w0);
        store(1, w0 + w2 + w1);
        store(2, w0 + w2 - w1);
        store(3, w0 + hn::ShiftLeft<2>(w2) + (w1 + w1));
        store(4, w0 + hn::ShiftLeft<2>(w2) - (w1 + w1));
        store(5, w2);
      });
    }
  }
}

}  // namespace regrad::kernels::HWY_NAMESPACE::vec
HWY_AFTER_NAMESPACE();

#endif
