#include "kernels/gemm/pairs.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/element.hpp"
#include "kernels/gemm/pack.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

// Highway 1.0 lacks the conversion, so this file uses intrinsics.

namespace regrad::kernels::gemm {

namespace {

/// The instructions take subnormal numbers for zeros.
uint32_t rounded(float x) {
  return toBfloat16(std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0f, x) : x);
}

float pairOf(float first, float second) {
  return std::bit_cast<float>(rounded(first) | rounded(second) << 16);
}

float firstOf(float pair) { return std::bit_cast<float>(std::bit_cast<uint32_t>(pair) << 16); }
float secondOf(float pair) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(pair) & 0xFFFF0000);
}

#ifdef __x86_64__

constexpr int64_t kLanes = 16;

__mmask16 firstLanes(int64_t count) { return (1U << std::clamp<int64_t>(count, 0, kLanes)) - 1; }

[[gnu::target("avx512f,avx512bw,avx512bf16")]] void convertNeighbours(const float* from, float* to,
                                                                      int64_t count) {
  for (; count >= 2 * kLanes; count -= 2 * kLanes, from += 2 * kLanes, to += kLanes) {
    _mm512_storeu_ps(
        to, __m512(_mm512_cvtne2ps_pbh(_mm512_loadu_ps(from + kLanes), _mm512_loadu_ps(from))));
  }
  if (count == 0) return;
  const __m512 low = _mm512_maskz_loadu_ps(firstLanes(count), from);
  const __m512 high = _mm512_maskz_loadu_ps(firstLanes(count - kLanes), from + kLanes);
  _mm512_mask_storeu_ps(to, firstLanes(ceilDiv(count, 2)), __m512(_mm512_cvtne2ps_pbh(high, low)));
}

[[gnu::target("avx512f,avx512bw,avx512bf16")]] void convertAcross(const float* first,
                                                                  const float* second, float* to,
                                                                  int64_t count) {
  const __m512i interleaved =
      _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7, 22, 6,
                       21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  for (int64_t i = 0; i < count; i += kLanes) {
    const __mmask16 inside = firstLanes(count - i);
    const __m512 high =
        second != nullptr ? _mm512_maskz_loadu_ps(inside, second + i) : _mm512_setzero_ps();
    const auto halves =
        __m512i(_mm512_cvtne2ps_pbh(high, _mm512_maskz_loadu_ps(inside, first + i)));
    _mm512_mask_storeu_epi32(to + i, inside, _mm512_permutexvar_epi16(interleaved, halves));
  }
}

#endif

}  // namespace

void pairNeighbours(const float* from, float* to, int64_t count) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bf16")) return convertNeighbours(from, to, count);
#endif
  for (int64_t i = 0; i < count; i += 2) *to++ = pairOf(from[i], i + 1 < count ? from[i + 1] : 0);
}

void pairAcross(const float* first, const float* second, float* to, int64_t count) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bf16")) return convertAcross(first, second, to, count);
#endif
  for (int64_t i = 0; i < count; ++i) to[i] = pairOf(first[i], second != nullptr ? second[i] : 0);
}

void multiplyPairsByEmulation(const Block<float>& block) {
  const int64_t width = tileShape<float>().columns;
  for (int64_t i = 0; i < block.rows; ++i) {
    for (int64_t j = 0; j < block.columns; ++j) {
      const float* b = block.b.data + j / width * block.b.panelStride + j % width;
      float sum = 0;
      for (int64_t p = 0; p < block.depth; ++p, b += block.b.rowStride) {
        const float a = block.a[i][block.steps[p]];
        sum = sum + secondOf(a) * secondOf(*b) + firstOf(a) * firstOf(*b);
      }
      if (block.accumulate) sum += block.c[i][j];
      if (const Ending<float>* ending = block.ending) {
        if (ending->bias != nullptr) sum += ending->bias[j];
        sum = std::clamp(sum, ending->low, ending->high);
      }
      block.c[i][j] = sum;
    }
  }
}

void pairColumns(const Matrix<float>& from, float* to, int64_t stride) {
  if (from.strides.column == 1) {
    for (int64_t i = 0; i < from.rows; ++i) {
      pairNeighbours(from.data + i * from.strides.row, to + i * stride, from.columns);
    }
    return;
  }
  for (int64_t j = 0; j < from.columns; j += 2, to += stride) {
    const float* first = from.data + j * from.strides.column;
    pairAcross(first, j + 1 < from.columns ? first + from.strides.column : nullptr, to, from.rows);
  }
}

void packPairedPanels(const Matrix<float>& from, float* to, int64_t panelStride) {
  const int64_t width = tileShape<float>().columns;
  if (from.columns % width != 0) {
    std::fill_n(to + from.columns / width * panelStride, ceilDiv(from.rows, 2) * width, 0.0f);
  }
  // A few rows across all panels are long runs of a row-major matrix. A few columns of any other
  // are paired in L1, and turned round from there.
  const bool byRows = from.strides.row != 1;
  constexpr int64_t kRows = 8, kColumns = 16, kPairs = 256;
  const int64_t down = byRows ? kRows : 2 * kPairs,
                across = byRows ? width : std::min(width, kColumns);
  std::array<float, kColumns * kPairs> turned;
  for (int64_t i = 0; i < from.rows; i += down) {
    for (int64_t j = 0; j < from.columns; j += across) {
      const Matrix<float> part =
          from.part({i, std::min(down, from.rows - i)}, {j, std::min(across, from.columns - j)});
      float* corner = to + j / width * panelStride + i / 2 * width + j % width;
      if (byRows) {
        pairColumns(part.transposed(), corner, width);
        continue;
      }
      pairColumns(part.transposed(), turned.data(), kPairs);
      copyMatrix<float>({turned.data(), ceilDiv(part.rows, 2), part.columns, {1, kPairs}}, corner,
                        width);
    }
  }
}

}  // namespace regrad::kernels::gemm
