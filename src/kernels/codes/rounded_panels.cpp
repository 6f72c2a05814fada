#include <bit>

#include "base/forced_paths.hpp"
#include "base/memory.hpp"
#include "kernels/codes/rounded_operands.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

// For many rows of x, a vector lies across rows of w. Each task turns a few of those round into a
// panel, and runs the rows of x past it, so w is never held in a second form.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/codes/rounded_panels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/codes/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

constexpr int kRows = 4;
constexpr int kVectors = HWY_TARGET == HWY_AVX2 ? 2 : 3;
constexpr int64_t kColumns = kVectors * kLanes;

/// A panel is a list of lines, each with a word for each of its columns. A piece is `quads` lines
/// of four digits, which add up as integers, and a line of their scales. After all pieces come
/// scale x zero of each block.
struct Panel {
  explicit Panel(const PackedShape& s)
      : quads(std::min<int64_t>(s.blockSize, 32) / 4),
        digits(s.bits == 8 ? 2 : 1),
        groups(s.blockSize / (4 * quads)),
        offsetsAt(s.blocks * groups * digits * (quads + 1) * kColumns),
        size(roundUp(offsetsAt + s.blocks * kColumns, kAlignment / 4)) {}

  int64_t quads;
  int64_t digits;  ///< the pieces that meet one group of x
  int64_t groups;  ///< in a block
  int64_t offsetsAt, size;
};

/// Quad `i` of the words' codes, one in each byte. For 8 bits, digit `i` of their only quad.
template <int Bits>
HWY_INLINE Words quadOf(Words codes, int i) {
  if constexpr (Bits == 8) {
    return hn::And(hn::ShiftRightSame(codes, 4 * i), words(0x0F0F0F0F));
  } else {
    Words v = hn::And(hn::ShiftRightSame(codes, 4 * Bits * i), words((1 << 4 * Bits) - 1));
    v = hn::And(hn::Or(v, hn::ShiftLeft<16 - 2 * Bits>(v)), words(0x10001 * ((1 << 2 * Bits) - 1)));
    return hn::And(hn::Or(v, hn::ShiftLeft<8 - Bits>(v)), words(0x01010101 * ((1 << Bits) - 1)));
  }
}

template <int Bits, int Quads>
void packPanel(const RoundedOperands s, const Panel p, int64_t first, float* panel) {
  constexpr int kWords = Quads * Bits / 8, kDigits = Bits == 8 ? 2 : 1;
  constexpr int64_t kPiece = (Quads + 1) * kColumns;
  const int64_t groups = s.blocks * p.groups;
  // The words of a group wait in the lines of its first piece, until they are spread over them.
  for (int64_t j = 0; j < kColumns; ++j) {
    const PackedRow row = s.row(std::min(first + j, s.n - 1));
    const uint8_t* codes = row.codes;
    float* piece = panel + j;
    for (int64_t block = 0; block < s.blocks; ++block) {
      const float scale = row.scales[block];
      panel[p.offsetsAt + block * kColumns + j] = scale * row.zero<Bits>(block);
      for (int64_t group = 0; group < p.groups; ++group, piece += kDigits * kPiece) {
#pragma GCC unroll 8
        for (int i = 0; i < kWords; ++i, codes += 4) std::memcpy(piece + i * kColumns, codes, 4);
        piece[Quads * kColumns] = scale;
        if constexpr (Bits == 8) piece[kPiece + Quads * kColumns] = 16 * scale;
      }
    }
  }
  for (float* piece = panel; piece < panel + groups * kDigits * kPiece; piece += kDigits * kPiece) {
#pragma GCC unroll 8
    for (int i = kWords - 1; i >= 0; --i) {
      for (int64_t j = 0; j < kColumns; j += kLanes) {
        const Words codes = loadWords(piece + i * kColumns + j);
#pragma GCC unroll 4
        for (int k = 0; k < kDigits * 8 / Bits; ++k) {
          const int64_t line = Bits == 8 ? k * (Quads + 1) + i : i * 8 / Bits + k;
          storeWords(quadOf<Bits>(codes, k), piece + line * kColumns + j);
        }
      }
    }
  }
}

using Tile = Floats[kRows][kVectors];

template <class D, int Quads>
HWY_INLINE void addPiece(const float* piece, const int8_t* const (&x)[kRows], int64_t at,
                         const float* const (&steps)[kRows], int64_t block, Tile& tile) {
  Words sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int64_t quad = 0; quad < Quads; ++quad) {
    Words w[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) w[j] = loadWords(piece + quad * kColumns + j * kLanes);
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      const Words four = spreadWord(x[i] + at + 4 * quad);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j)
        sums[i][j] = D::addQuads(quad == 0 ? words(0) : sums[i][j], w[j], four);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
    const Floats step = splat(steps[i][block]);
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      const Floats scale = hn::Load(kFloats, piece + Quads * kColumns + j * kLanes) * step;
      tile[i][j] = hn::MulAdd(hn::ConvertTo(kFloats, D::total(sums[i][j])), scale, tile[i][j]);
    }
  }
}

HWY_INLINE void startWithZeros(const float* offsets, const float* const (&sums)[kRows],
                               int64_t blocks, Tile& tile) {
  Tile own;
#pragma GCC unroll 12
  for (int k = 0; k < kRows * kVectors; ++k) own[k / kVectors][k % kVectors] = zeros();
  for (int64_t block = 0; block < blocks; ++block, offsets += kColumns) {
#pragma GCC unroll 12
    for (int k = 0; k < kRows * kVectors; ++k) {
      const int i = k / kVectors, j = k % kVectors;
      own[i][j] =
          hn::NegMulAdd(hn::Load(kFloats, offsets + j * kLanes), splat(sums[i][block]), own[i][j]);
    }
  }
#pragma GCC unroll 12
  for (int k = 0; k < kRows * kVectors; ++k)
    tile[k / kVectors][k % kVectors] = own[k / kVectors][k % kVectors];
}

/// Where there are too few rows for a tile, the last is taken again.
template <class D, int Quads>
void multiplyRows(const RoundedOperands s, const Panel p, const float* panel, int64_t begin,
                  int64_t end, int64_t first) {
  const int digitShift = p.digits == 2 ? 1 : 0;
  const int blockShift = std::countr_zero(static_cast<uint64_t>(p.groups)) + digitShift;
  const int64_t columns = std::min(kColumns, s.n - first);
  for (int64_t row = begin; row < end; row += kRows) {
    const int8_t* x[kRows];
    const float *steps[kRows], *sums[kRows];
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      const int64_t own = std::min(row + i, end - 1);
      x[i] = s.x + own * s.depth();
      steps[i] = s.steps + own * s.blocks;
      sums[i] = s.sums + own * s.blocks;
      __builtin_prefetch(s.y + own * s.n + first, 1);
    }
    Tile tile;
    startWithZeros(panel + p.offsetsAt, sums, s.blocks, tile);
    const float* piece = panel;
    for (int64_t i = 0; i < s.blocks << blockShift; ++i, piece += (Quads + 1) * kColumns)
      addPiece<D, Quads>(piece, x, (i >> digitShift) * 4 * Quads, steps, i >> blockShift, tile);
#pragma GCC unroll 12
    for (int k = 0; k < kRows * kVectors; ++k) {
      const int64_t i = k / kVectors, j = k % kVectors, left = columns - j * kLanes;
      float* y = s.y + std::min(row + i, end - 1) * s.n + first;
      if (left >= kLanes) {
        Whole{j * kLanes}.store(tile[i][j], y);
      } else if (left > 0) {
        Partial{j * kLanes, left}.store(tile[i][j], y);
      }
    }
  }
}

template <class D, int Quads>
Kernel kernelOf(const PackedShape& shape, int threads) {
  constexpr int64_t kMostRows = 512;  // beside which the packing of a panel costs little
  const Panel p(shape);
  const auto pack = shape.bits == 2   ? packPanel<2, Quads>
                    : shape.bits == 4 ? packPanel<4, Quads>
                                      : packPanel<8, Quads>;
  const int64_t panels = ceilDiv(shape.n, kColumns);
  const int64_t most = shape.rows > kRows && takenByForce(Path::blocks) ? kRows : kMostRows;
  const int64_t parts = std::max(ceilDiv(shape.rows, most), ceilDiv(threads, panels));
  const int64_t rows = roundUp(ceilDiv(shape.rows, parts), kRows);
  const auto run = [=](const Call& call) {
    const RoundedOperands s(shape, call);
    call.pool.run(ceilDiv(s.rows, rows) * panels, [&](int64_t task, int worker) {
      float* panel =
          reinterpret_cast<float*>(call.scratch + worker * spacedOut(p.size * sizeof(float)));
      const int64_t begin = task / panels * rows, first = task % panels * kColumns;
      pack(s, p, first, panel);
      multiplyRows<D, Quads>(s, p, panel, begin, std::min(begin + rows, s.rows), first);
    });
  };
  return {run, threads * spacedOut(p.size * sizeof(float))};
}

Kernel byPanels(const PackedShape& shape, int threads) {
  return withDots([&]<class D>(D) {
    return Panel(shape).quads == 4 ? kernelOf<D, 4>(shape, threads)
                                   : kernelOf<D, 8>(shape, threads);
  });
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(byPanels);

Kernel roundedMatmul(const PackedShape& shape, int threads) {
  constexpr int64_t kFewRows = 6;  // for which turning w round costs more than it saves
  const bool hasLongBlocks = shape.blockSize * shape.bits >= 64;
  if (shape.rows <= kFewRows && hasLongBlocks && !takenByForce(Path::packing))
    return roundedByRows(shape);
  return HWY_DYNAMIC_DISPATCH(byPanels)(shape, threads);
}

}  // namespace regrad::kernels
#endif
