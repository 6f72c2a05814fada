#include <bit>

#include "base/memory.hpp"
#include "kernels/codes/rounded_operands.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

// Masking a vector of w's bytes gives their lowest codes, then the next, and so on. The far smaller
// x is dealt into planes to suit. A word of w lies within one block, so each lane has one scale.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/codes/rounded_rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/codes/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

constexpr int kColumns = 4;  // of y, which share the loads of x
constexpr int64_t kVectorBytes = 4 * kLanes;

/// A row of x: its planes, and then a step for each word of a row of w, all in whole vectors.
struct Planes {
  explicit Planes(const PackedShape& s)
      : count(8 / s.bits),
        bytes(roundUp(s.rowBytes(), kVectorBytes)),
        blockShift(std::countr_zero(static_cast<uint64_t>(s.blockSize * s.bits / 32))) {}

  int64_t rowBytes() const { return (count + 1) * bytes; }

  int64_t count;
  int64_t bytes;   ///< of each
  int blockShift;  ///< from the number of a word to that of its block
};

HWY_INLINE auto blocksOfLanes(int shift) {
  return hn::IndicesFromVec(kFloats, hn::ShiftRightSame(hn::Iota(kInts, 0), shift));
}

template <int Bits>
void deal(const RoundedOperands& s, const Planes& planes, int64_t row, int8_t* to) {
  const hn::CappedTag<uint8_t, std::max(2 * Bits, 4)> d;
  const auto* from = reinterpret_cast<const uint8_t*>(s.x + row * s.depth());
  const int64_t used = s.rowBytes();
  for (int64_t i = 0; i < used; i += hn::MaxLanes(d)) {
    hn::Vec<decltype(d)> parts[8 / Bits];
    if constexpr (Bits == 2) {
      hn::LoadInterleaved4(d, from + 4 * i, parts[0], parts[1], parts[2], parts[3]);
    } else if constexpr (Bits == 4) {
      hn::LoadInterleaved2(d, from + 2 * i, parts[0], parts[1]);
    } else {
      parts[0] = hn::LoadU(d, from + i);
    }
    for (int plane = 0; plane < 8 / Bits; ++plane)
      hn::StoreU(parts[plane], d, reinterpret_cast<uint8_t*>(to) + plane * planes.bytes + i);
  }
  for (int plane = 0; plane < 8 / Bits; ++plane)
    std::fill(to + plane * planes.bytes + used, to + (plane + 1) * planes.bytes, 0);
  auto* steps = reinterpret_cast<float*>(to + planes.count * planes.bytes);
  const auto spread = blocksOfLanes(planes.blockShift);
  for (int64_t word = 0; word < used / 4; word += kLanes) {
    const int64_t block = word >> planes.blockShift;
    const Partial part{row * s.blocks + block, std::min(kLanes, s.blocks - block)};
    hn::Store(hn::TableLookupLanes(part.load(s.steps), spread), kFloats, steps + word);
  }
}

/// Only near the end of the matrix must a load keep within its row.
template <bool NearEnd>
HWY_INLINE Words loadFrom(const void* row, int64_t at, int64_t bytes) {
  const auto* from = static_cast<const uint8_t*>(row) + at;
  if (!NearEnd || at + kVectorBytes <= bytes) return loadWords(from);
  std::array<uint8_t, kVectorBytes> rest{};
  std::memcpy(rest.data(), from, bytes - at);
  return loadWords(rest.data());
}

template <class D, int Bits>
HWY_INLINE Words dotOf(Words codes, const Words (&x)[8 / Bits]) {
  constexpr int kDigit = std::min(Bits, 4);
  const Words mask = words(0x01010101 * ((1 << kDigit) - 1));
  Words sum = D::addQuads(words(0), hn::And(codes, mask), x[0]);
  if constexpr (Bits == 8) {
    const Words high = D::addQuads(words(0), hn::And(hn::ShiftRight<4>(codes), mask), x[0]);
    return D::total(sum) + hn::ShiftLeft<4>(D::total(high));
  } else {
#pragma GCC unroll 4
    for (int plane = 1; plane < 8 / Bits; ++plane) {
      codes = hn::ShiftRight<Bits>(codes);
      sum = D::addQuads(sum, hn::And(codes, mask), x[plane]);
    }
    return D::total(sum);
  }
}

/// The zeros of the blocks from `block` on, which is a multiple of kLanes.
template <int Bits, bool NearEnd>
HWY_INLINE Floats zerosOf(const RoundedOperands& s, int64_t row, int64_t block) {
  if (s.zeros == PackedShape::Zeros::middle) return splat(1 << (Bits - 1));
  const int64_t bytes = s.zeroBytes();
  const uint8_t* zeros = s.zeroPoints + row * bytes;
  if (s.zeros == PackedShape::Zeros::real)
    return hn::BitCast(kFloats, loadFrom<NearEnd>(zeros, 4 * block, bytes));
  const Words bit = hn::Iota(kInts, 0) * words(Bits) + words(static_cast<int>(block * Bits % 8));
  const Words word = hn::TableLookupLanes(loadFrom<NearEnd>(zeros, block * Bits / 8, bytes),
                                          hn::IndicesFromVec(kInts, hn::ShiftRight<5>(bit)));
  return hn::ConvertTo(kFloats, hn::And(word >> hn::And(bit, words(31)), words((1 << Bits) - 1)));
}

template <class D, int Bits, bool NearEnd>
HWY_INLINE HWY_FLATTEN void dotColumns(const RoundedOperands& s, const Planes& planes,
                                       const int8_t* x, int64_t row, int64_t first) {
  const int64_t bytes = s.rowBytes(), blocks = s.blocks;
  const auto columnOf = [&](int j) { return NearEnd ? std::min(first + j, s.n - 1) : first + j; };
  const auto scalesOf = [&](int j, int64_t block) {
    return hn::BitCast(kFloats,
                       loadFrom<NearEnd>(s.scales + columnOf(j) * blocks, 4 * block, 4 * blocks));
  };
  // The rows are read side by side, which no hardware prefetcher follows while they are short.
  const int64_t ahead = kColumns * ceilDiv(kColumns * 512, kColumns * bytes);
  const uintptr_t nextCodes = reinterpret_cast<uintptr_t>(s.codes) + (first + ahead) * bytes;
  const uintptr_t nextScales = reinterpret_cast<uintptr_t>(s.scales) + (first + ahead) * blocks * 4;
  const auto spread = blocksOfLanes(planes.blockShift);
  Floats sums[kColumns] = {zeros(), zeros(), zeros(), zeros()};
  const auto add = [&](int64_t at, auto part) {
    const int64_t block = at / 4 >> planes.blockShift;
    for (int line = 0; line < kColumns * kVectorBytes; line += kAlignment)
      prefetch(nextCodes + kColumns * at + line);
    prefetch(nextScales + block * kColumns * 4);
    Words own[8 / Bits];
#pragma GCC unroll 4
    for (int plane = 0; plane < 8 / Bits; ++plane)
      own[plane] = loadWords(x + plane * planes.bytes + at);
    const Floats steps = hn::BitCast(kFloats, loadWords(x + 8 / Bits * planes.bytes + at));
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      const Words codes = loadFrom<NearEnd>(s.codes + columnOf(j) * bytes, at, bytes);
      const Floats scale = part.padded(hn::TableLookupLanes(scalesOf(j, block), spread), 0);
      sums[j] =
          hn::MulAdd(hn::ConvertTo(kFloats, dotOf<D, Bits>(codes, own)), scale * steps, sums[j]);
    }
  };
  forEachVector(0, bytes / 4, [&](auto part) { add(4 * part.at, part); });
  forEachVector(0, blocks, [&](auto part) {
    const Floats ofX = part.load(s.sums + row * blocks);
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      const Floats offset = scalesOf(j, part.at) * zerosOf<Bits, NearEnd>(s, columnOf(j), part.at);
      sums[j] = hn::NegMulAdd(part.padded(offset, 0), ofX, sums[j]);
    }
  });
#pragma GCC unroll 4
  for (int j = 0; j < kColumns; ++j) s.y[row * s.n + columnOf(j)] = sumOfLanes(sums[j]);
}

template <class D, int Bits>
void dotRange(const RoundedOperands s, const Planes planes, const int8_t* x, int64_t begin,
              int64_t end) {
  // No row of the matrix's three parts has fewer bytes than one of packed zeros.
  const int64_t safe = s.n - kColumns - ceilDiv(kVectorBytes, ceilDiv(s.blocks * Bits, 8));
  for (int64_t first = begin; first < end; first += kColumns) {
    for (int64_t row = 0; row < s.rows; ++row) {
      const int8_t* own = x + row * planes.rowBytes();
      first <= safe ? dotColumns<D, Bits, false>(s, planes, own, row, first)
                    : dotColumns<D, Bits, true>(s, planes, own, row, first);
    }
  }
}

template <class D, int Bits>
Kernel kernelOf(const PackedShape& shape) {
  const Planes planes(shape);
  const auto run = [=](const Call& call) {
    const RoundedOperands s(shape, call);
    auto* x = reinterpret_cast<int8_t*>(call.scratch);
    for (int64_t row = 0; row < s.rows; ++row)
      deal<Bits>(s, planes, row, x + row * planes.rowBytes());
    forRanges(call.pool, ceilDiv(s.n, kColumns), s.rowBytes() * s.rows * kColumns,
              [&](int64_t begin, int64_t end) {
                dotRange<D, Bits>(s, planes, x, begin * kColumns, end * kColumns);
              });
  };
  return {run, static_cast<size_t>(shape.rows * planes.rowBytes())};
}

Kernel byRows(const PackedShape& shape) {
  return withDots([&]<class D>(D) {
    return shape.bits == 2   ? kernelOf<D, 2>(shape)
           : shape.bits == 4 ? kernelOf<D, 4>(shape)
                             : kernelOf<D, 8>(shape);
  });
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(byRows);

Kernel roundedByRows(const PackedShape& shape) { return HWY_DYNAMIC_DISPATCH(byRows)(shape); }

}  // namespace regrad::kernels
#endif
