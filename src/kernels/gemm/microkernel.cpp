#include "kernels/gemm/microkernel.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/ints.hpp"
#include "kernels/gemm/pairs.hpp"
#include "kernels/instruction_set.hpp"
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

using namespace kernels::HWY_NAMESPACE::vec;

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
template <class T>
constexpr int64_t kTileColumns = kTileVectors * kLanesOf<T>;
/// Two multiply-add units with a latency of four cycles need this many independent sums.
constexpr int kChains = 8;
constexpr int kMostRows = 8;
/// A shorter sum is over too soon to repay fetching the lines of its result.
constexpr int64_t kFetchingDepth = 112;

template <class D>
HWY_INLINE void put(D d, hn::Vec<D> sum, hn::TFromD<D>* to, bool accumulate) {
  hn::StoreU(accumulate ? hn::Add(hn::LoadU(d, to), sum) : sum, d, to);
}

template <class T, int kRows>
HWY_INLINE void locate(const Rows<T>& rows, int64_t first, T* (&starts)[kRows]) {
  if (rows.offsets) {
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) starts[i] = rows.data + rows.offsets[first + i];
    return;
  }
  T* row = rows.data + first * rows.stride;
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) starts[i] = row + i * rows.stride;
}

template <Terms kTerms, class V>
HWY_INLINE V plusProduct(V left, V right, V sum) {
#if HWY_TARGET == HWY_AVX3
  // Highway 1.0 has no target in which the intrinsic could be inlined.
  if constexpr (kTerms == Terms::pairs) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
    return sum;
  }
#endif
  return hn::MulAdd(left, right, sum);
}

template <Terms kTerms, int kRows, int kVectors, class T>
HWY_INLINE void addTerm(const T* const (&a)[kRows], int64_t step, const T* b, int64_t panelStride,
                        Vec<T> (&sums)[kRows][kVectors]) {
  constexpr auto d = kTag<T>;
  Vec<T> right[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    right[v] = hn::LoadU(d, b + v / kTileVectors * panelStride + v % kTileVectors * kLanesOf<T>);
  }
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) {
    const Vec<T> left = hn::Set(d, a[i][step]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[i][v] = plusProduct<kTerms>(left, right[v], sums[i][v]);
  }
}

/// Finishes and stores a tile. `last` is the part of a row that its last vector covers.
template <int kRows, int kVectors, class T, class Last>
HWY_INLINE void putTile(const Block<T>& block, Vec<T> (&sums)[kRows][kVectors], int64_t row,
                        int64_t column, Last last) {
  T* c[kRows];
  locate(block.c, row, c);
  const auto forEachSum = [&](auto change) __attribute__((always_inline)) {
#pragma GCC unroll 32
    for (int e = 0; e < kRows * kVectors; ++e) {
      const int i = e / kVectors, v = e % kVectors;
      v + 1 < kVectors ? change(sums[i][v], c[i], Whole<T>{column + v * kLanesOf<T>})
                       : change(sums[i][v], c[i], last);
    }
  };
  if (block.accumulate) {
    forEachSum([](Vec<T>& sum, T* to, auto part) { sum = part.load(to) + sum; });
  }
  if (const Ending<T>* ending = block.ending) {
    if (const T* bias = ending->bias) {
      forEachSum([=](Vec<T>& sum, T*, auto part) { sum += part.load(bias); });
    }
    const Vec<T> low = splat<T>(ending->low), high = splat<T>(ending->high);
    forEachSum([=](Vec<T>& sum, T*, auto) { sum = bounded(sum, low, high); });
  }
  forEachSum([](Vec<T>& sum, T* to, auto part) { part.store(sum, to); });
}

/// One tile, whose last vector may reach past the last column.
template <Terms kTerms, int kRows, int kVectors, class T>
HWY_INLINE void multiplyTile(const Block<T>& block, int64_t row, int64_t column, const T* b) {
  // A burst of requests would fill the buffers that b streams through, so they go one at a time.
  const void* lines[Lookahead::kMostLines + int64_t{kRows} * kVectors];
  const void** lastLine = lines;
  if (block.depth >= kFetchingDepth) {
    T* c[kRows];
    locate(block.c, row, c);
#pragma GCC unroll 32
    for (int e = 0; e < kRows * kVectors; ++e) {
      const int i = e / kVectors, v = e % kVectors;
      if (v * kLanesOf<T> % kLine<T> == 0) *lastLine++ = c[i] + column + v * kLanesOf<T>;
    }
  }
  if (block.ahead) lastLine = block.ahead->take(lastLine);
  const void** line = lines;
  for (const void** early = lastLine - std::min<int64_t>(lastLine - lines, block.depth / 2);
       line != early; ++line) {
    fetchIntoL2(*line);
  }

  const T* a[kRows];
  locate(block.a, row, a);
  Vec<T> sums[kRows][kVectors];
#pragma GCC unroll 32
  for (int e = 0; e < kRows * kVectors; ++e) sums[e / kVectors][e % kVectors] = zeros<T>();
  const int64_t rowStride = block.b.rowStride, panelStride = block.b.panelStride;
  const int64_t *step = block.steps, *end = step + block.depth;
  for (; line != lastLine; ++line, step += 2, b += 2 * rowStride) {
    fetchIntoL2(*line);
    addTerm<kTerms>(a, step[0], b, panelStride, sums);
    addTerm<kTerms>(a, step[1], b + rowStride, panelStride, sums);
  }
#pragma GCC unroll 2
  for (; step != end; ++step, b += rowStride) addTerm<kTerms>(a, *step, b, panelStride, sums);

  const int64_t last = column + (kVectors - 1) * kLanesOf<T>;
  if (HWY_LIKELY(block.columns - last >= kLanesOf<T>)) {
    putTile(block, sums, row, column, Whole<T>{last});
  } else {
    putTile(block, sums, row, column, Partial<T>{last, block.columns - last});
  }
}

/// Whole tiles. A strip of `a` stays in L1 while the panels of `b` stream from L2.
template <Terms kTerms, int kRows, int kVectors, class T>
HWY_NOINLINE void multiplyTiles(const Block<T>& block, Range rows, Range columns) {
  constexpr int64_t kPanels = (kVectors + kTileVectors - 1) / kTileVectors;
  const T* first = block.b.data + columns.begin / kTileColumns<T> * block.b.panelStride;
  for (int64_t row = rows.begin; row < rows.end(); row += kRows) {
    const T* b = first;
    for (int64_t column = columns.begin; column < columns.end(); column += kVectors * kLanesOf<T>) {
      multiplyTile<kTerms, kRows, kVectors>(block, row, column, b);
      b += kPanels * block.b.panelStride;
    }
  }
}

/// A narrower tile is taller, as far as there are registers for its sums and its rows' addresses.
constexpr int rowsFor(int vectors) {
  return std::min(kTileRows * kTileVectors / vectors, kMostRows);
}

/// Cuts the rows into strips whose heights differ by one at most.
template <Terms kTerms, int kVectors, class T, int... kHeights>
void multiplyStrips(const Block<T>& block, Range columns,
                    std::integer_sequence<int, kHeights...> /*less one*/) {
  constexpr std::array kRoutines = {&multiplyTiles<kTerms, kHeights + 1, kVectors, T>...};
  const auto rows = static_cast<uint32_t>(block.rows);
  const uint32_t strips = (rows + sizeof...(kHeights) - 1) / sizeof...(kHeights);
  const int64_t height = rows / strips, taller = rows % strips * (height + 1);
  if (taller > 0) kRoutines[height](block, {0, taller}, columns);
  kRoutines[height - 1](block, {taller, block.rows - taller}, columns);
}

/// Those columns in tiles of `vectors`, which is at most kVectors.
template <Terms kTerms, int kVectors = kTileVectors + 1, class T>
void multiplyColumns(const Block<T>& block, Range columns, int64_t vectors) {
  if (vectors == kVectors) {
    multiplyStrips<kTerms, kVectors>(block, columns,
                                     std::make_integer_sequence<int, rowsFor(kVectors)>());
  } else if constexpr (kVectors > 1) {
    multiplyColumns<kTerms, kVectors - 1>(block, columns, vectors);
  }
}

/// So few rows span several panels, to have enough sums. Returns the next column.
template <Terms kTerms, int kRows, class T>
int64_t multiplyFewRows(const Block<T>& block) {
  constexpr int kVectors = kChains / (kRows * kTileVectors) * kTileVectors;
  if constexpr (kVectors > kTileVectors) {
    if (block.rows != kRows) return multiplyFewRows<kTerms, kRows + 1>(block);
    const int64_t columns = block.columns / (kVectors * kLanesOf<T>)*kVectors * kLanesOf<T>;
    multiplyTiles<kTerms, kRows, kVectors>(block, {0, kRows}, {0, columns});
    return columns;
  }
  return 0;
}

/// The columns from `column` on, for as long as kVectors of `d` fit. Returns the next column.
template <int kRows, int kVectors, class D, class T>
HWY_INLINE int64_t multiplyStripByColumn(D d, const Block<T>& block, const T* const (&a)[kRows],
                                         T* const (&c)[kRows], T* const (&nextC)[kRows],
                                         int64_t column) {
  constexpr int64_t kWidth = hn::MaxLanes(D());
  for (; column + kVectors * kWidth <= block.columns; column += kVectors * kWidth) {
    if (block.ahead) block.ahead->fetch();
#pragma GCC unroll 8
    for (T* row : nextC) hwy::Prefetch(row + column);
    hn::Vec<D> sums[kRows * kVectors];
#pragma GCC unroll 16
    for (auto& sum : sums) sum = hn::Zero(d);

    const T* b = block.b.data + column;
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

template <int kRows, class T>
void multiplyRowsByColumn(const Block<T>& block, int64_t row) {
  for (; row + kRows <= block.rows; row += kRows) {
    const T* a[kRows];
    T* c[kRows];
    // Writes that hop from row to row escape the hardware's prefetcher.
    T* nextC[kRows];
    locate(block.a, row, a);
    locate(block.c, row, c);
    locate(block.c, std::min(row + kRows, block.rows - kRows), nextC);
    int64_t column = multiplyStripByColumn<kRows, 2>(kTag<T>, block, a, c, nextC, 0);
    if (column == block.columns) continue;
    column = multiplyStripByColumn<kRows, 1>(kTag<T>, block, a, c, nextC, column);
    column = multiplyStripByColumn<kRows, 1>(hn::CappedTag<T, 4>(), block, a, c, nextC, column);
    multiplyStripByColumn<kRows, 1>(hn::CappedTag<T, 1>(), block, a, c, nextC, column);
  }
  if constexpr (kRows > 1) {
    if (row < block.rows) multiplyRowsByColumn<kRows - 1>(block, row);
  }
}

/// The rows from `row` on, kRows at a time and then singly.
template <int kRows, int kColumns, class T>
void multiplyNarrowRows(const Block<T>& block, int64_t run, int64_t row) {
  constexpr auto d = kTag<T>;
  const int64_t whole = run / kLanesOf<T> * kLanesOf<T>;
  for (; row + kRows <= block.rows; row += kRows) {
    const T* a[kRows];
    Vec<T> sums[kRows * kColumns];
    T tails[kRows * kColumns] = {};
    locate(block.a, row, a);
#pragma GCC unroll 16
    for (Vec<T>& sum : sums) sum = hn::Zero(d);

    for (int64_t p = 0; p < block.depth; ++p) {
      const Rows<const T> b{block.b.data + p * run, block.b.panelStride};
      const int64_t step = block.steps[p];
      for (int64_t t = 0; t < whole; t += kLanesOf<T>) {
#pragma GCC unroll 16
        for (int e = 0; e < kRows * kColumns; ++e) {
          const Vec<T> left = hn::LoadU(d, a[e / kColumns] + step + t);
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
      const T sum = hn::GetLane(hn::SumOfLanes(d, sums[e])) + tails[e];
      T& c = block.c[row + e / kColumns][e % kColumns];
      c = block.accumulate ? c + sum : sum;
    }
  }
  if constexpr (kRows > 1) multiplyNarrowRows<1, kColumns>(block, run, row);
}

template <class T>
TileShape tileShape() {
  return {kTileRows, kTileColumns<T>, kLanesOf<T>};
}

template <Terms kTerms, class T>
void multiplyOf(const Block<T>& block) {
  const int64_t first = multiplyFewRows<kTerms, 1>(block);
  const int64_t vectors = ceilDiv(block.columns - first, kLanesOf<T>);
  // A tile of one vector has a load for each multiply-add, so a last vector joins the panel before.
  int64_t rest = vectors % kTileVectors;
  if (rest == 1 && vectors > 1) rest += kTileVectors;
  const Range panels{first, (vectors - rest) * kLanesOf<T>};
  if (panels.size > 0) multiplyColumns<kTerms>(block, panels, kTileVectors);
  multiplyColumns<kTerms>(block, {panels.end(), rest * kLanesOf<T>}, rest);
}

template <class T>
void multiply(const Block<T>& block) {
  if (block.rows == 0) return;
#if HWY_TARGET == HWY_AVX3
  if constexpr (!kIsDouble<T>) {
    if (block.terms == Terms::pairs) return multiplyOf<Terms::pairs>(block);
  }
#endif
  multiplyOf<Terms::floats>(block);
}

// Five rows of two vectors are enough sums, and take nine taps in two strips.
template <class T>
void multiplyByColumn(const Block<T>& block) {
  multiplyRowsByColumn<5>(block, 0);
}

template <class T>
void multiplyNarrow(const Block<T>& block, int64_t run) {
  switch (block.columns) {
    case 1: return multiplyNarrowRows<6, 1>(block, run, 0);
    case 2: return multiplyNarrowRows<4, 2>(block, run, 0);
    case 3: return multiplyNarrowRows<3, 3>(block, run, 0);
    default: return multiplyNarrowRows<2, kNarrowColumns>(block, run, 0);
  }
}

REGRAD_INSTANTIATE(tileShape);
REGRAD_INSTANTIATE(multiply);
REGRAD_INSTANTIATE(multiplyByColumn);
REGRAD_INSTANTIATE(multiplyNarrow);

}  // namespace
}  // namespace regrad::kernels::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels::gemm {

REGRAD_EXPORT(tileShape);
REGRAD_EXPORT(multiply);
REGRAD_EXPORT(multiplyByColumn);
REGRAD_EXPORT(multiplyNarrow);

template <class T>
TileShape tileShape() {
  return REGRAD_DISPATCH(T, tileShape)();
}
template <class T>
void multiply(const Block<T>& block) {
  if constexpr (!kIsDouble<T>) {
    if (block.terms == Terms::pairs && !hasBfloat16Instructions())
      return multiplyPairsByEmulation(block);
  }
  REGRAD_DISPATCH(T, multiply)(block);
}
template <class T>
void multiplyByColumn(const Block<T>& block) {
  REGRAD_DISPATCH(T, multiplyByColumn)(block);
}
template <class T>
void multiplyNarrow(const Block<T>& block, int64_t run) {
  REGRAD_DISPATCH(T, multiplyNarrow)(block, run);
}

template TileShape tileShape<float>();
template TileShape tileShape<double>();
template void multiply(const Block<float>&);
template void multiply(const Block<double>&);
template void multiplyByColumn(const Block<float>&);
template void multiplyByColumn(const Block<double>&);
template void multiplyNarrow(const Block<float>&, int64_t);
template void multiplyNarrow(const Block<double>&, int64_t);

}  // namespace regrad::kernels::gemm
#endif
