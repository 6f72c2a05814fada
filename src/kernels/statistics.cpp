#include "kernels/statistics.hpp"

#include <atomic>

#include "base/forced_paths.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/statistics.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

/// For each column of a block of x: a pivot near its mean, and the sums of (x - pivot) and of its
/// square. The first sum tells how far the pivot is off.
template <class T>
struct Summary {
  T* pivots;
  T* sums;
  T* squares;
};

template <class T>
void summarizeRun(const T* x, int64_t count, Summary<T> summary) {
  const T pivot =
      sumOver<T>(count, [=](auto part) { return part.load(x); }) / static_cast<T>(count);
  const auto deviation = [=](auto part) { return part.load(x) - splat<T>(pivot); };
  *summary.pivots = pivot;
  *summary.sums = sumOver<T>(count, deviation);
  *summary.squares =
      sumOver<T>(count, [=](auto part) { return deviation(part) * deviation(part); });
}

/// Calls visit(part, first row, end row) for bands of a few rows, which are summed in registers.
template <class T, class Visit>
HWY_INLINE void forEachBand(int64_t rows, int64_t columns, Visit visit) {
  constexpr int64_t kBandRows = 8;
  for (int64_t first = 0; first < rows; first += kBandRows) {
    forEachVector<T>(0, columns,
                     [&](auto part) { visit(part, first, std::min(rows, first + kBandRows)); });
  }
}

template <class T>
void summarizeColumns(const T* x, int64_t rows, int64_t columns, int64_t stride,
                      Summary<T> summary) {
  for (T* list : {summary.pivots, summary.sums, summary.squares}) std::fill_n(list, columns, 0);
  // The mean of every k-th row is within sqrt(k) deviations of the mean, which is near enough.
  constexpr int64_t kSampling = 8;
  const int64_t samples = ceilDiv(rows, kSampling);
  const T share = 1 / static_cast<T>(samples);
  forEachBand<T>(samples, columns, [=](auto part, int64_t first, int64_t end) {
    Vec<T> sum = zeros<T>();
    for (int64_t i = first; i < end; ++i) sum += part.load(x + i * kSampling * stride);
    part.store(hn::MulAdd(sum, splat<T>(share), part.load(summary.pivots)), summary.pivots);
  });
  forEachBand<T>(rows, columns, [=](auto part, int64_t first, int64_t end) {
    const Vec<T> pivot = part.load(summary.pivots);
    Vec<T> sum = zeros<T>();
    Vec<T> squares = zeros<T>();
    // The CPU cannot foresee the samples of the next block, so that is prefetched in address order.
    const T* below = x + (rows + first) * stride + part.at * (end - first);
    for (int64_t row = first; row < end; ++row) {
      __builtin_prefetch(below + (row - first) * kLanesOf<T>, 0, 2);
      const Vec<T> deviation = part.load(x + row * stride) - pivot;
      sum += deviation;
      squares = hn::MulAdd(deviation, deviation, squares);
    }
    part.store(part.load(summary.sums) + sum, summary.sums);
    part.store(part.load(summary.squares) + squares, summary.squares);
  });
}

/// Summarizes blocks small enough to be read a second time from cache, then merges the summaries.
template <class T>
class Moments {
 public:
  Moments(int64_t outer, int64_t count, int64_t inner)
      : outer_(outer),
        count_(count),
        inner_(inner),
        rows_(evenPiece(count, takenByForce(Path::parts) ? 3
                               : inner == 1
                                   ? kRun
                                   : std::clamp(itemsPerTask(inner), kFewestRows, kMostRows))),
        columns_(
            evenPiece(inner, isForced(Path::blocks) ? kLanesOf<T> : kMostColumns, kLanesOf<T>)),
        rowBlocks_(ceilDiv(count, rows_)),
        columnBlocks_(ceilDiv(inner, columns_)) {}

  size_t scratchBytes() const { return outer_ * rowBlocks_ * 3 * inner_ * sizeof(T); }

  void operator()(const Call& call) const {
    forRanges(call.pool, outer_ * rowBlocks_ * columnBlocks_, rows_ * columns_,
              [&](int64_t begin, int64_t end) {
                for (int64_t block = begin; block < end; ++block) summarize(call, block);
              });
    forRanges(call.pool, outer_ * inner_, 8 * rowBlocks_, [&](int64_t begin, int64_t end) {
      for (int64_t result = begin; result < end; ++result) merge(call, result);
    });
  }

 private:
  static constexpr int64_t kRun = 4096;         // stays in L1
  static constexpr int64_t kMostColumns = 512;  // with kFewestRows, stays in L2
  static constexpr int64_t kFewestRows = 128;   // makes the merge cheap beside the summaries
  static constexpr int64_t kMostRows = 1024;    // keeps the chains of roundings short

  Summary<T> summaryAt(const Call& call, int64_t slab, int64_t rowBlock, int64_t column) const {
    T* first = reinterpret_cast<T*>(call.scratch) + (slab * rowBlocks_ + rowBlock) * 3 * inner_;
    return {first + column, first + inner_ + column, first + 2 * inner_ + column};
  }

  int64_t rowsOf(int64_t rowBlock) const { return std::min(rows_, count_ - rowBlock * rows_); }

  void summarize(const Call& call, int64_t block) const {
    const int64_t column = block % columnBlocks_ * columns_;
    const int64_t rowBlock = block / columnBlocks_ % rowBlocks_;
    const int64_t slab = block / columnBlocks_ / rowBlocks_;
    const T* x = call.in<T>(0) + (slab * count_ + rowBlock * rows_) * inner_ + column;
    const Summary<T> summary = summaryAt(call, slab, rowBlock, column);
    if (inner_ == 1) {
      summarizeRun(x, rowsOf(rowBlock), summary);
    } else {
      summarizeColumns(x, rowsOf(rowBlock), std::min(columns_, inner_ - column), inner_, summary);
    }
  }

  /// Moves each block's sums to the first block's pivot, in double.
  void merge(const Call& call, int64_t result) const {
    const int64_t slab = result / inner_;
    double pivot = 0;
    double sum = 0;
    double squares = 0;
    for (int64_t rowBlock = 0; rowBlock < rowBlocks_; ++rowBlock) {
      const Summary<T> summary = summaryAt(call, slab, rowBlock, result % inner_);
      if (rowBlock == 0) pivot = *summary.pivots;
      const double shift = *summary.pivots - pivot;
      const double shifted = *summary.sums + static_cast<double>(rowsOf(rowBlock)) * shift;
      sum += shifted;
      squares += *summary.squares + shift * (*summary.sums + shifted);
    }
    const double excess = sum / static_cast<double>(count_);
    const double variance = squares / static_cast<double>(count_) - excess * excess;
    call.out<T>(0)[result] = static_cast<T>(pivot + excess);
    call.out<T>(1)[result] = static_cast<T>(std::max(variance, 0.0));
  }

  int64_t outer_;
  int64_t count_;
  int64_t inner_;
  int64_t rows_;  // of a block
  int64_t columns_;
  int64_t rowBlocks_;
  int64_t columnBlocks_;
};

template <class T>
Kernel moments(int64_t outer, int64_t count, int64_t inner) {
  const Moments<T> kernel(outer, count, inner);
  return {kernel, kernel.scratchBytes()};
}

template <class T>
Kernel allFinite(int64_t count) {
  return {[count](const Call& call) {
    std::atomic<bool> finite = true;
    forRanges(call.pool, count, 1, [&](int64_t begin, int64_t end) {
      const T* x = call.in<T>(0) + begin;
      // The product is NaN for NaN and the infinities, and 0 for all else.
      if (sumOver<T>(end - begin, [x](auto part) { return part.load(x) * zeros<T>(); }) != 0) {
        finite.store(false, std::memory_order_relaxed);
      }
    });
    *call.out<bool>(0) = finite;
  }};
}

/// NaN and the infinities have all bits of the `exponent` set.
Kernel allHalvesFinite(int64_t count, int16_t exponent) {
  return {[=](const Call& call) {
    std::atomic<bool> finite = true;
    forRanges(call.pool, count, 1, [&](int64_t at, int64_t end) {
      const hn::ScalableTag<int16_t> tag;
      const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
      const auto* x = call.in<int16_t>(0);
      const auto bits = hn::Set(tag, exponent);
      auto greatest = hn::Zero(tag);
      for (; at + lanes <= end; at += lanes)
        greatest = hn::Max(greatest, hn::And(hn::LoadU(tag, x + at), bits));
      const auto isSpecial = [=](int16_t half) { return (half & exponent) == exponent; };
      if (!hn::AllFalse(tag, hn::Eq(greatest, bits)) || std::any_of(x + at, x + end, isSpecial))
        finite.store(false, std::memory_order_relaxed);
    });
    *call.out<bool>(0) = finite;
  }};
}

REGRAD_INSTANTIATE(moments);
REGRAD_INSTANTIATE(allFinite);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

REGRAD_EXPORT(moments);
REGRAD_EXPORT(allFinite);
HWY_EXPORT(allHalvesFinite);

Kernel moments(int64_t outer, int64_t count, int64_t inner, DType dtype) {
  return REGRAD_FOR(dtype, moments)(outer, count, inner);
}

Kernel allFinite(int64_t count, DType dtype) {
  if (!isHalf(dtype)) return REGRAD_FOR(dtype, allFinite)(count);
  return HWY_DYNAMIC_DISPATCH(allHalvesFinite)(count, dtype == DType::bfloat16 ? 0x7f80 : 0x7c00);
}

}  // namespace regrad::kernels
#endif
