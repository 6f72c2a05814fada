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

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::gemm::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE void copyRow(const float* from, float* to, int64_t count) {
  const Floats d;
  int64_t j = 0;
  for (; j + kLanes <= count; j += kLanes) hn::StoreU(hn::LoadU(d, from + j), d, to + j);
  for (; j < count; ++j) to[j] = from[j];
}

#if HWY_TARGET != HWY_SCALAR
/// Four adjacent elements from every fourth column. Loads fill the 128-bit blocks of a vector more
/// cheaply than shuffles across them do.
template <class D>
HWY_INLINE hn::Vec<D> loadQuads(D d, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    const float* upper = from + static_cast<int64_t>(hn::MaxLanes(half)) * stride;
    return hn::Combine(d, loadQuads(half, upper, stride), loadQuads(half, from, stride));
  }
}

/// Four rows of one vector each, from a column-major matrix.
template <class D>
HWY_INLINE void transposeQuads(D d, const float* from, int64_t stride, float* to,
                               int64_t toStride) {
  const auto c0 = loadQuads(d, from, stride);
  const auto c1 = loadQuads(d, from + stride, stride);
  const auto c2 = loadQuads(d, from + 2 * stride, stride);
  const auto c3 = loadQuads(d, from + 3 * stride, stride);
  const auto evenTop = hn::InterleaveLower(d, c0, c2);
  const auto oddTop = hn::InterleaveLower(d, c1, c3);
  const auto evenBottom = hn::InterleaveUpper(d, c0, c2);
  const auto oddBottom = hn::InterleaveUpper(d, c1, c3);
  hn::StoreU(hn::InterleaveLower(d, evenTop, oddTop), d, to);
  hn::StoreU(hn::InterleaveUpper(d, evenTop, oddTop), d, to + toStride);
  hn::StoreU(hn::InterleaveLower(d, evenBottom, oddBottom), d, to + 2 * toStride);
  hn::StoreU(hn::InterleaveUpper(d, evenBottom, oddBottom), d, to + 3 * toStride);
}

/// The columns from `j` on, for as long as a vector of `d` fits. Returns the next column.
template <class D>
int64_t transposeColumns(D d, Matrix from, float* to, int64_t rowStride, int64_t j) {
  constexpr int64_t kWidth = hn::MaxLanes(D());
  const int64_t stride = from.strides.column;
  for (; j + kWidth <= from.columns; j += kWidth) {
    const float* column = from.data + j * stride;
    int64_t i = 0;
    for (; i + 4 <= from.rows; i += 4) {
      transposeQuads(d, column + i, stride, to + i * rowStride + j, rowStride);
    }
    for (; i < from.rows; ++i) {
      for (int64_t l = 0; l < kWidth; ++l) to[i * rowStride + j + l] = column[l * stride + i];
    }
  }
  return j;
}
#endif

void copyMatrix(const Matrix& from, float* to, int64_t rowStride) {
  if (from.strides.column == 1) {
    for (int64_t i = 0; i < from.rows; ++i) {
      copyRow(from.data + i * from.strides.row, to + i * rowStride, from.columns);
    }
    return;
  }
  int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
  j = transposeColumns(hn::CappedTag<float, 8>(), from, to, rowStride, j);
  j = transposeColumns(hn::CappedTag<float, 4>(), from, to, rowStride, j);
#endif
  for (; j < from.columns; ++j) {
    for (int64_t i = 0; i < from.rows; ++i) to[i * rowStride + j] = from.data[from.strides(i, j)];
  }
}

/// Whole panels of a row-major matrix. Taking a few rows across all panels reads long runs, and
/// writes runs long enough that panels which share cache sets do not evict each other.
void packRows(Matrix from, float* to, int64_t panelStride, int64_t width) {
  constexpr int64_t kRowsAtOnce = 8;
  const Floats d;
  for (int64_t first = 0; first < from.rows; first += kRowsAtOnce) {
    const int64_t end = std::min(from.rows, first + kRowsAtOnce);
    float* panel = to;
    for (int64_t column = 0; column < from.columns; column += width, panel += panelStride) {
      for (int64_t i = first; i < end; ++i) {
        const float* row = from.data + i * from.strides.row + column;
        if (i + kRowsAtOnce < from.rows) hwy::Prefetch(row + kRowsAtOnce * from.strides.row);
        for (int64_t j = 0; j < width; j += kLanes) {
          hn::StoreU(hn::LoadU(d, row + j), d, panel + i * width + j);
        }
      }
    }
  }
}

void packPanels(const Matrix& from, float* to, int64_t panelStride, int64_t width) {
  int64_t column = 0;
  if (from.strides.column == 1) {
    column = from.columns / width * width;
    packRows({from.data, from.rows, column, from.strides}, to, panelStride, width);
  }
  for (; column < from.columns; column += width) {
    const int64_t columns = std::min(width, from.columns - column);
    float* panel = to + column / width * panelStride;
    if (columns < width) std::fill_n(panel, from.rows * width, 0.0f);
    copyMatrix({from.data + column * from.strides.column, from.rows, columns, from.strides}, panel,
               width);
  }
}

void sumParts(const float* parts, int64_t partCount, int64_t partStride, float* to, int64_t count) {
  const Floats d;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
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

}  // namespace
}  // namespace regrad::kernels::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels::gemm {

HWY_EXPORT(copyMatrix);
HWY_EXPORT(packPanels);
HWY_EXPORT(sumParts);

void copyMatrix(const Matrix& from, float* to, int64_t rowStride) {
  HWY_DYNAMIC_DISPATCH(copyMatrix)(from, to, rowStride);
}

void packPanels(const Matrix& from, float* to, int64_t panelStride) {
  HWY_DYNAMIC_DISPATCH(packPanels)(from, to, panelStride, tileShape().columns);
}

void sumParts(const float* parts, int64_t partCount, int64_t partStride, float* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(sumParts)(parts, partCount, partStride, to, count);
}

}  // namespace regrad::kernels::gemm
#endif
