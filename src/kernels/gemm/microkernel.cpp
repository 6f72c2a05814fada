#include "kernels/gemm/microkernel.hpp"

#include <algorithm>
#include <span>

#include "base/ints.hpp"
#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/microkernel.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "kernels/vector-inl.hpp"

// Arrays of vectors stay in registers only if every loop over them is unrolled.

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::gemm::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
namespace vec = kernels::HWY_NAMESPACE::vec;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());

// The sums, one row of b and one element of a fill the 32 or 16 registers.
#if HWY_TARGET == HWY_AVX3
constexpr int kTileRows = 6, kTileVectors = 4;
#elif HWY_TARGET == HWY_AVX2
constexpr int kTileRows = 6, kTileVectors = 2;
#elif HWY_ARCH_ARM_A64
constexpr int kTileRows = 8, kTileVectors = 3;
#else
constexpr int kTileRows = 3, kTileVectors = 4;
#endif
constexpr int64_t kTileColumns = kTileVectors * kLanes;
/// Two multiply-add units with a latency of four cycles need this many independent sums.
constexpr int kChains = 8;

template <class D>
HWY_INLINE void put(D d, hn::Vec<D> sum, float* to, bool accumulate) {
  hn::StoreU(accumulate ? hn::Add(hn::LoadU(d, to), sum) : sum, d, to);
}

/// Stores a tile that is cut short at its right.
HWY_NOINLINE void putRows(const Block& block, const float* tile, int64_t width,
                          std::span<float* const> c, int64_t column) {
  const Ending* ending = block.ending;
  for (float* row : c) {
    vec::forEachVector(0, block.columns - column, [&](auto part) {
      Vector sum = part.load(tile);
      if (block.accumulate) sum = hn::Add(part.load(row + column), sum);
      if (ending && ending->bias) sum = hn::Add(sum, part.load(ending->bias + column));
      if (ending) sum = vec::bounded(sum, vec::splat(ending->low), vec::splat(ending->high));
      part.store(sum, row + column);
    });
    tile += width;
  }
}

template <class T, int kRows>
HWY_INLINE void locate(const Rows<T>& rows, int64_t first, T* (&starts)[kRows]) {
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) starts[i] = rows[first + i];
}

template <int kRows, int kVectors>
HWY_INLINE void addTerm(const float* const (&a)[kRows], int64_t step, const float* b,
                        int64_t panelStride, Vector (&sums)[kRows][kVectors]) {
  const Floats d;
  Vector right[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    right[v] = hn::LoadU(d, b + v / kTileVectors * panelStride + v % kTileVectors * kLanes);
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    const Vector left = hn::Set(d, a[i][step]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(left, right[v], sums[i][v]);
  }
}

/// One tile, whose last vector may reach past the last column.
template <int kRows, int kVectors>
HWY_INLINE void multiplyTile(const Block& block, const float* const (&a)[kRows],
                             float* const (&c)[kRows], int64_t column) {
  const Floats d;
  const int64_t rowStride = block.b.rowStride;
  const int64_t panelStride = block.b.panelStride;
  const float* b = block.b.data + column / kTileColumns * panelStride;

  // A burst of requests would fill the buffers that b streams through, so they go one at a time.
  const float* lines[Lookahead::kMostLines + int64_t{kRows} * kVectors];
  const float** lastLine = lines;
  Vector sums[kRows][kVectors];
#pragma GCC unroll 32
  for (int e = 0; e < kRows * kVectors; ++e) {
    const int i = e / kVectors, v = e % kVectors;
    if (v * kLanes % kLineFloats == 0) *lastLine++ = c[i] + column + v * kLanes;
    sums[i][v] = hn::Zero(d);
  }
  if (block.ahead) block.ahead->advance([&](const float* line) { *lastLine++ = line; });

  const int64_t *step = block.steps, *end = step + block.depth;
  const float** line = lines;
  for (const float** early = lastLine - std::min(lastLine - lines, block.depth / 2); line != early;
       ++line) {
    fetchIntoL2(*line);
  }
  for (; line != lastLine; ++line, step += 2, b += 2 * rowStride) {
    fetchIntoL2(*line);
    addTerm(a, step[0], b, panelStride, sums);
    addTerm(a, step[1], b + rowStride, panelStride, sums);
  }
#pragma GCC unroll 2
  for (; step != end; ++step, b += rowStride) addTerm(a, *step, b, panelStride, sums);

  if (HWY_LIKELY(block.columns - column >= kVectors * kLanes)) {
    const auto forEachSum = [&](auto change) __attribute__((always_inline)) {
#pragma GCC unroll 32
      for (int e = 0; e < kRows * kVectors; ++e) {
        change(sums[e / kVectors][e % kVectors], c[e / kVectors], column + e % kVectors * kLanes);
      }
    };
    if (block.accumulate) {
      forEachSum([=](Vector& sum, float* row, int64_t j) { sum = hn::LoadU(d, row + j) + sum; });
    }
    if (const Ending* ending = block.ending) {
      if (const float* bias = ending->bias) {
        forEachSum([=](Vector& sum, float*, int64_t j) { sum += hn::LoadU(d, bias + j); });
      }
      const Vector low = hn::Set(d, ending->low), high = hn::Set(d, ending->high);
      forEachSum([=](Vector& sum, float*, int64_t) { sum = vec::bounded(sum, low, high); });
    }
    forEachSum([=](Vector& sum, float* row, int64_t j) { hn::StoreU(sum, d, row + j); });
    return;
  }
  HWY_ALIGN float tile[kRows][kVectors * kLanes];
#pragma GCC unroll 32
  for (int e = 0; e < kRows * kVectors; ++e) {
    const int i = e / kVectors, v = e % kVectors;
    hn::Store(sums[i][v], d, tile[i] + v * kLanes);
  }
  putRows(block, tile[0], kVectors * kLanes, c, column);
}

/// The columns from `column` on, in tiles of kVectors and then in narrower ones.
template <int kRows, int kVectors>
HWY_NOINLINE void multiplyStrip(const Block& block, int64_t row, int64_t column) {
  const float* a[kRows];
  float* c[kRows];
  locate(block.a, row, a);
  locate(block.c, row, c);
  for (; block.columns - column > (kVectors - 1) * kLanes; column += kVectors * kLanes) {
    multiplyTile<kRows, kVectors>(block, a, c, column);
  }
  if constexpr (kVectors > 1) {
    constexpr int kNarrower = std::min(kVectors - 1, kTileVectors);
    if (column < block.columns) multiplyStrip<kRows, kNarrower>(block, row, column);
  }
}

/// The rows from `row` on. A strip of `a` stays in L1 while the panels of `b` stream from L2.
template <int kRows>
void multiplyRows(const Block& block, int64_t row) {
  // A strip of few rows spans several panels, to have enough sums.
  constexpr int kPanels = std::max(1, kChains / (kRows * kTileVectors));
  for (; row + kRows <= block.rows; row += kRows) {
    multiplyStrip<kRows, kPanels * kTileVectors>(block, row, 0);
  }
  if constexpr (kRows > 1) {
    if (row < block.rows) multiplyRows<kRows - 1>(block, row);
  }
}

/// The columns from `column` on, for as long as kVectors of `d` fit. Returns the next column.
template <int kRows, int kVectors, class D>
HWY_INLINE int64_t multiplyStripByColumn(D d, const Block& block, const float* const (&a)[kRows],
                                         float* const (&c)[kRows], float* const (&nextC)[kRows],
                                         int64_t column) {
  constexpr int64_t kWidth = hn::MaxLanes(D());
  for (; column + kVectors * kWidth <= block.columns; column += kVectors * kWidth) {
    if (block.ahead) block.ahead->advance(fetchIntoL2);
#pragma GCC unroll 8
    for (float* row : nextC) hwy::Prefetch(row + column);
    hn::Vec<D> sums[kRows * kVectors];
#pragma GCC unroll 16
    for (auto& sum : sums) sum = hn::Zero(d);

    const float* b = block.b.data + column;
    for (int64_t p = 0; p < block.depth; ++p, b += block.b.rowStride) {
      const int64_t step = block.steps[p] + column;
#pragma GCC unroll 16
      for (int e = 0; e < kRows * kVectors; ++e) {
        const int64_t i = e / kVectors, j = e % kVectors * kWidth;
        sums[e] = hn::MulAdd(hn::LoadU(d, a[i] + step + j), hn::LoadU(d, b + j), sums[e]);
      }
    }
    const bool accumulate = block.accumulate;
#pragma GCC unroll 16
    for (int e = 0; e < kRows * kVectors; ++e) {
      put(d, sums[e], c[e / kVectors] + column + e % kVectors * kWidth, accumulate);
    }
  }
  return column;
}

template <int kRows>
void multiplyRowsByColumn(const Block& block, int64_t row) {
  for (; row + kRows <= block.rows; row += kRows) {
    const float* a[kRows];
    float* c[kRows];
    // Writes that hop from row to row escape the hardware's prefetcher.
    float* nextC[kRows];
    locate(block.a, row, a);
    locate(block.c, row, c);
    locate(block.c, std::min(row + kRows, block.rows - kRows), nextC);
    int64_t column = multiplyStripByColumn<kRows, 2>(Floats(), block, a, c, nextC, 0);
    if (column == block.columns) continue;
    column = multiplyStripByColumn<kRows, 1>(Floats(), block, a, c, nextC, column);
    column = multiplyStripByColumn<kRows, 1>(hn::CappedTag<float, 4>(), block, a, c, nextC, column);
    multiplyStripByColumn<kRows, 1>(hn::CappedTag<float, 1>(), block, a, c, nextC, column);
  }
  if constexpr (kRows > 1) {
    if (row < block.rows) multiplyRowsByColumn<kRows - 1>(block, row);
  }
}

/// The rows from `row` on, kRows at a time and then singly.
template <int kRows, int kColumns>
void multiplyNarrowRows(const Block& block, int64_t run, int64_t row) {
  const Floats d;
  const int64_t whole = run / kLanes * kLanes;
  for (; row + kRows <= block.rows; row += kRows) {
    const float* a[kRows];
    Vector sums[kRows * kColumns];
    float tails[kRows * kColumns] = {};
    locate(block.a, row, a);
#pragma GCC unroll 16
    for (Vector& sum : sums) sum = hn::Zero(d);

    for (int64_t p = 0; p < block.depth; ++p) {
      const Rows<const float> b{block.b.data + p * run, block.b.panelStride};
      const int64_t step = block.steps[p];
      for (int64_t t = 0; t < whole; t += kLanes) {
#pragma GCC unroll 16
        for (int e = 0; e < kRows * kColumns; ++e) {
          const Vector left = hn::LoadU(d, a[e / kColumns] + step + t);
          sums[e] = hn::MulAdd(left, hn::LoadU(d, b[e % kColumns] + t), sums[e]);
        }
      }
      for (int64_t t = whole; t < run; ++t) {
        for (int e = 0; e < kRows * kColumns; ++e) {
          tails[e] += a[e / kColumns][step + t] * b[e % kColumns][t];
        }
      }
    }
#pragma GCC unroll 16
    for (int e = 0; e < kRows * kColumns; ++e) {
      const float sum = hn::GetLane(hn::SumOfLanes(d, sums[e])) + tails[e];
      float& c = block.c[row + e / kColumns][e % kColumns];
      c = block.accumulate ? c + sum : sum;
    }
  }
  if constexpr (kRows > 1) multiplyNarrowRows<1, kColumns>(block, run, row);
}

TileShape tileShape() { return {kTileRows, kTileColumns, kLanes}; }

void multiply(const Block& block) { multiplyRows<kTileRows>(block, 0); }

// Five rows of two vectors are enough sums, and take nine taps in two strips.
void multiplyByColumn(const Block& block) { multiplyRowsByColumn<5>(block, 0); }

void multiplyNarrow(const Block& block, int64_t run) {
  switch (block.columns) {
    case 1: return multiplyNarrowRows<6, 1>(block, run, 0);
    case 2: return multiplyNarrowRows<4, 2>(block, run, 0);
    case 3: return multiplyNarrowRows<3, 3>(block, run, 0);
    default: return multiplyNarrowRows<2, kNarrowColumns>(block, run, 0);
  }
}

}  // namespace
}  // namespace regrad::kernels::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels::gemm {

HWY_EXPORT(tileShape);
HWY_EXPORT(multiply);
HWY_EXPORT(multiplyByColumn);
HWY_EXPORT(multiplyNarrow);

TileShape tileShape() { return HWY_DYNAMIC_DISPATCH(tileShape)(); }
void multiply(const Block& block) { HWY_DYNAMIC_DISPATCH(multiply)(block); }
void multiplyByColumn(const Block& block) { HWY_DYNAMIC_DISPATCH(multiplyByColumn)(block); }
void multiplyNarrow(const Block& block, int64_t run) {
  HWY_DYNAMIC_DISPATCH(multiplyNarrow)(block, run);
}

}  // namespace regrad::kernels::gemm
#endif
