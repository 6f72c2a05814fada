#include "kernels/gemm/pack.hpp"

#include <algorithm>

#include "kernels/gemm/microkernel.hpp"
#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/pack.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::gemm::HWY_NAMESPACE {
namespace {

using namespace kernels::HWY_NAMESPACE::vec;

template <class T>
HWY_INLINE void copyRow(const T* from, T* to, int64_t count) {
  constexpr auto d = kTag<T>;
  int64_t j = 0;
  for (; j + kLanesOf<T> <= count; j += kLanesOf<T>) hn::StoreU(hn::LoadU(d, from + j), d, to + j);
  for (; j < count; ++j) to[j] = from[j];
}

#if HWY_TARGET != HWY_SCALAR
/// The elements in 128 bits, which are the side of the squares that are turned round in registers.
template <class T>
constexpr int64_t kSide = 16 / sizeof(T);

/// So many adjacent elements from each column that starts a square. Loads fill the 128-bit blocks
/// of a vector more cheaply than shuffles across them do.
template <class D, class T>
HWY_INLINE hn::Vec<D> loadSides(D d, const T* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == kSide<T>) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    const T* upper = from + static_cast<int64_t>(hn::MaxLanes(half)) * stride;
    return hn::Combine(d, loadSides(half, upper, stride), loadSides(half, from, stride));
  }
}

/// kSide rows of one vector each, from a column-major matrix.
template <class D, class T>
HWY_INLINE void transposeSquares(D d, const T* from, int64_t stride, T* to, int64_t toStride) {
  const auto interleave = [=](auto even, auto odd, T* row) __attribute__((always_inline)) {
    hn::StoreU(hn::InterleaveLower(d, even, odd), d, row);
    hn::StoreU(hn::InterleaveUpper(d, even, odd), d, row + toStride);
  };
  const auto c0 = loadSides(d, from, stride);
  const auto c1 = loadSides(d, from + stride, stride);
  if constexpr (kSide<T> == 2) {
    interleave(c0, c1, to);
  } else {
    const auto c2 = loadSides(d, from + 2 * stride, stride);
    const auto c3 = loadSides(d, from + 3 * stride, stride);
    interleave(hn::InterleaveLower(d, c0, c2), hn::InterleaveLower(d, c1, c3), to);
    interleave(hn::InterleaveUpper(d, c0, c2), hn::InterleaveUpper(d, c1, c3), to + 2 * toStride);
  }
}

/// The columns from `j` on, for as long as a vector of `d` fits. Returns the next column.
template <class D, class T>
int64_t transposeColumns(D d, Matrix<T> from, T* to, int64_t rowStride, int64_t j) {
  constexpr int64_t kWidth = hn::MaxLanes(D());
  const int64_t stride = from.strides.column;
  for (; j + kWidth <= from.columns; j += kWidth) {
    const T* column = from.data + j * stride;
    int64_t i = 0;
    for (; i + kSide<T> <= from.rows; i += kSide<T>) {
      transposeSquares(d, column + i, stride, to + i * rowStride + j, rowStride);
    }
    for (; i < from.rows; ++i) {
      for (int64_t l = 0; l < kWidth; ++l) to[i * rowStride + j + l] = column[l * stride + i];
    }
  }
  return j;
}
#endif

template <class T>
void copyMatrix(const Matrix<T>& from, T* to, int64_t rowStride) {
  if (from.strides.column == 1) {
    for (int64_t i = 0; i < from.rows; ++i) {
      copyRow(from.data + i * from.strides.row, to + i * rowStride, from.columns);
    }
    return;
  }
  int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
  j = transposeColumns(hn::CappedTag<T, 2 * kSide<T>>(), from, to, rowStride, j);
  j = transposeColumns(hn::CappedTag<T, kSide<T>>(), from, to, rowStride, j);
#endif
  for (; j < from.columns; ++j) {
    for (int64_t i = 0; i < from.rows; ++i) to[i * rowStride + j] = from.data[from.strides(i, j)];
  }
}

/// Whole panels of a row-major matrix. Taking a few rows across all panels reads long runs, and
/// writes runs long enough that panels which share cache sets do not evict each other.
template <class T>
void packRows(Matrix<T> from, T* to, int64_t panelStride, int64_t width) {
  constexpr int64_t kRowsAtOnce = 8;
  constexpr auto d = kTag<T>;
  for (int64_t first = 0; first < from.rows; first += kRowsAtOnce) {
    const int64_t end = std::min(from.rows, first + kRowsAtOnce);
    T* panel = to;
    for (int64_t column = 0; column < from.columns; column += width, panel += panelStride) {
      for (int64_t i = first; i < end; ++i) {
        const T* row = from.data + i * from.strides.row + column;
        if (i + kRowsAtOnce < from.rows) hwy::Prefetch(row + kRowsAtOnce * from.strides.row);
        for (int64_t j = 0; j < width; j += kLanesOf<T>) {
          hn::StoreU(hn::LoadU(d, row + j), d, panel + i * width + j);
        }
      }
    }
  }
}

template <class T>
void packPanels(const Matrix<T>& from, T* to, int64_t panelStride, int64_t width) {
  int64_t column = 0;
  if (from.strides.column == 1) {
    column = from.columns / width * width;
    packRows<T>({from.data, from.rows, column, from.strides}, to, panelStride, width);
  }
  for (; column < from.columns; column += width) {
    const int64_t columns = std::min(width, from.columns - column);
    T* panel = to + column / width * panelStride;
    if (columns < width) std::fill_n(panel, from.rows * width, T{0});
    copyMatrix<T>({from.data + column * from.strides.column, from.rows, columns, from.strides},
                  panel, width);
  }
}

template <class T>
void sumParts(const T* parts, int64_t partCount, int64_t partStride, T* to, int64_t count) {
  constexpr auto d = kTag<T>;
  int64_t i = 0;
  for (; i + kLanesOf<T> <= count; i += kLanesOf<T>) {
    auto sum = hn::LoadU(d, parts + i);
    for (int64_t p = 1; p < partCount; ++p) {
      sum = hn::Add(sum, hn::LoadU(d, parts + p * partStride + i));
    }
    hn::StoreU(sum, d, to + i);
  }
  for (; i < count; ++i) {
    to[i] = parts[i];
    for (int64_t p = 1; p < partCount; ++p) to[i] += parts[p * partStride + i];
  }
}

REGRAD_INSTANTIATE(copyMatrix);
REGRAD_INSTANTIATE(packPanels);
REGRAD_INSTANTIATE(sumParts);

}  // namespace
}  // namespace regrad::kernels::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels::gemm {

REGRAD_EXPORT(copyMatrix);
REGRAD_EXPORT(packPanels);
REGRAD_EXPORT(sumParts);

template <class T>
void copyMatrix(const Matrix<T>& from, T* to, int64_t rowStride) {
  REGRAD_DISPATCH(T, copyMatrix)(from, to, rowStride);
}

template <class T>
void packPanels(const Matrix<T>& from, T* to, int64_t panelStride) {
  REGRAD_DISPATCH(T, packPanels)(from, to, panelStride, tileShape<T>().columns);
}

template <class T>
void sumParts(const T* parts, int64_t partCount, int64_t partStride, T* to, int64_t count) {
  REGRAD_DISPATCH(T, sumParts)(parts, partCount, partStride, to, count);
}

template void copyMatrix(const Matrix<float>&, float*, int64_t);
template void copyMatrix(const Matrix<double>&, double*, int64_t);
template void packPanels(const Matrix<float>&, float*, int64_t);
template void packPanels(const Matrix<double>&, double*, int64_t);
template void sumParts(const float*, int64_t, int64_t, float*, int64_t);
template void sumParts(const double*, int64_t, int64_t, double*, int64_t);

}  // namespace regrad::kernels::gemm
#endif
