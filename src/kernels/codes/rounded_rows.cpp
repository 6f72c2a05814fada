#include <bit>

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

constexpr int kColumns = 4;       // of y, which share the loads of x
constexpr int64_t kAhead = 2048;  // bytes: what memory delivers while it answers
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

/// Gives each word of a vector the number of its block.
class Spread {
 public:
  explicit Spread(int blockShift) : blocks_(hn::ShiftRightSame(hn::Iota(kInts, 0), blockShift)) {}

  HWY_INLINE Floats operator()(Floats numbers) const {
    return hn::TableLookupLanes(numbers, hn::IndicesFromVec(kFloats, blocks_));
  }

  /// The same from memory, where a vector has at most four blocks on AVX2. There, a shuffle that
  /// crosses the middle of a vector can take four times as long.
  HWY_INLINE Floats operator()(const float* numbers) const {
#if HWY_TARGET == HWY_AVX2
    return {_mm256_permutevar_ps(hn::LoadDup128(kFloats, numbers).raw, blocks_.raw)};
#else
    return (*this)(hn::LoadU(kFloats, numbers));
#endif
  }

 private:
  Words blocks_;
};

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
  const Spread spread(planes.blockShift);
  for (int64_t word = 0; word < used / 4; word += kLanes) {
    const int64_t block = word >> planes.blockShift;
    const Partial part{row * s.blocks + block, std::min(kLanes, s.blocks - block)};
    hn::Store(spread(part.load(s.steps)), kFloats, steps + word);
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

/// kColumns rows of w. Near the end of the matrix, the last stands for those that it lacks.
template <class D, int Bits, bool NearEnd>
class Columns {
 public:
  HWY_INLINE Columns(const RoundedOperands& s, int64_t first, int64_t bytes)
      : s_(s), first_(first), bytes_(bytes) {
#pragma GCC unroll 4
    for (Floats& sum : sums_) sum = zeros();
  }

  template <class Part>
  HWY_INLINE void addWords(Part part, const int8_t* x, const Planes& planes, const Spread& spread) {
    const int64_t at = 4 * part.at, block = part.at >> planes.blockShift;
    Words own[8 / Bits];
#pragma GCC unroll 4
    for (int plane = 0; plane < 8 / Bits; ++plane)
      own[plane] = loadWords(x + plane * planes.bytes + at);
    const Floats steps = hn::BitCast(kFloats, loadWords(x + 8 / Bits * planes.bytes + at));
    Words dots[kColumns];
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j)
      dots[j] =
          dotOf<D, Bits>(pinned(loadFrom<NearEnd>(s_.codes + row(j) * bytes_, at, bytes_)), own);
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      const Floats scale =
          NearEnd ? spread(scalesOf(j, block)) : spread(s_.scales + row(j) * s_.blocks + block);
      sums_[j] =
          hn::MulAdd(hn::ConvertTo(kFloats, dots[j]), part.padded(scale, 0) * steps, sums_[j]);
    }
  }

  template <class Part>
  HWY_INLINE void subtractZeros(Part part, const float* sumsOfX) {
    const Floats x = part.load(sumsOfX);
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      const Floats offset = scalesOf(j, part.at) * zerosOf<Bits, NearEnd>(s_, row(j), part.at);
      sums_[j] = hn::NegMulAdd(part.padded(offset, 0), x, sums_[j]);
    }
  }

  HWY_INLINE void store(float* y) const {
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) y[row(j)] = sumOfLanes(sums_[j]);
  }

 private:
  HWY_INLINE int64_t row(int j) const {
    return NearEnd ? std::min(first_ + j, s_.n - 1) : first_ + j;
  }
  HWY_INLINE Floats scalesOf(int j, int64_t block) const {
    return hn::BitCast(kFloats,
                       loadFrom<NearEnd>(s_.scales + row(j) * s_.blocks, 4 * block, 4 * s_.blocks));
  }

  Floats sums_[kColumns];
  const RoundedOperands& s_;
  int64_t first_, bytes_;
};

/// The rows of w are read side by side, which no hardware prefetcher follows while they are short.
template <class D, int Bits, bool NearEnd>
HWY_NOINLINE HWY_FLATTEN void dotColumns(const RoundedOperands& given, const Planes planes,
                                         const int8_t* x, int64_t row, int64_t begin, int64_t end) {
  const RoundedOperands s = given;
  const int64_t bytes = s.rowBytes(), count = bytes / 4, blocks = s.blocks;
  const int64_t ahead = kColumns * ceilDiv(kAhead, kColumns * bytes);
  const Spread spread(planes.blockShift);
  for (int64_t first = begin; first < end; first += kColumns) {
    const uintptr_t codes = reinterpret_cast<uintptr_t>(s.codes) + (first + ahead) * bytes;
    const uintptr_t scales = reinterpret_cast<uintptr_t>(s.scales) + (first + ahead) * blocks * 4;
    Columns<D, Bits, NearEnd> columns(s, first, bytes);
    int64_t at = 0;
    for (; at + kLanes <= count; at += kLanes) {
      prefetch(codes + 4 * at * kColumns, kColumns * kVectorBytes);
      prefetch(scales + 4 * (at >> planes.blockShift) * kColumns, 1);
      columns.addWords(Whole{at}, x, planes, spread);
    }
    if (at < count) {
      prefetch(codes + 4 * at * kColumns, kColumns * kVectorBytes);
      columns.addWords(Partial{at, count - at}, x, planes, spread);
    }
    for (at = 0; at + kLanes <= blocks; at += kLanes)
      columns.subtractZeros(Whole{at}, s.sums + row * blocks);
    if (at < blocks) columns.subtractZeros(Partial{at, blocks - at}, s.sums + row * blocks);
    columns.store(s.y + row * s.n);
  }
}

template <class D, int Bits>
void dotRange(const RoundedOperands& s, const Planes& planes, const int8_t* x, int64_t begin,
              int64_t end) {
  // At the start of a thread's share, nothing has been asked for yet.
  prefetch(reinterpret_cast<uintptr_t>(s.codes + begin * s.rowBytes()), kAhead);
  prefetch(reinterpret_cast<uintptr_t>(s.scales + begin * s.blocks), kAhead / 4);
  // No row of the matrix's three parts has fewer bytes than one of packed zeros.
  const int64_t safe = s.n - ceilDiv(kVectorBytes, ceilDiv(s.blocks * Bits, 8));
  const int64_t middle = std::clamp(safe / kColumns * kColumns, begin, end);
  for (int64_t row = 0; row < s.rows; ++row, x += planes.rowBytes()) {
    dotColumns<D, Bits, false>(s, planes, x, row, begin, middle);
    if (middle < end) dotColumns<D, Bits, true>(s, planes, x, row, middle, end);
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
