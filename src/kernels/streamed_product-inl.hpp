// A product whose right operand is read where it lies, in float32 or float16, while the next such
// operand is fetched from memory.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_STREAMED_PRODUCT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_STREAMED_PRODUCT_INL
#undef REGRAD_KERNELS_STREAMED_PRODUCT_INL
#else
#define REGRAD_KERNELS_STREAMED_PRODUCT_INL
#endif

#include "base/element.hpp"
#include "base/memory.hpp"
#include "kernels/gemm/microkernel.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::streamed {

using namespace vec;

/// c[i][j] = sum over p < depth of a[i][p] b[p][j], in one chain from p = 0 upwards.
struct Product {
  int64_t rows, columns, depth;
  gemm::Rows<const float> a;
  gemm::Rows<float> c;
  bool continues = false;  ///< the chain starts from c, so a sum may be cut anywhere
};

constexpr int64_t kMostRows = 6;

HWY_INLINE float realOf(float x) { return x; }
HWY_INLINE float realOf(uint16_t half) { return fromFloat16(half); }

HWY_INLINE Floats read(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE Floats read(const uint16_t* halves) {
#if HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SCALAR  // whose own knows no infinity
  std::array<float, kLanes> lanes;
  std::transform(halves, halves + kLanes, lanes.begin(), fromFloat16);
  return read(lanes.data());
#else
  const auto bits = hn::LoadU(hn::Rebind<uint16_t, decltype(kFloats)>(), halves);
  return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(kFloats)>(), bits));
#endif
}

/// kRows x kVectors of c, from `row` and `column`. It fetches as much from `ahead` as it reads of
/// b.
template <int kRows, int kVectors, class Stored>
HWY_NOINLINE void tile(const Product& p, int64_t row, int64_t column, const Stored* b,
                       int64_t bStride, const Stored* ahead) {
  constexpr int64_t kLine = kAlignment / sizeof(Stored);
  const int64_t aStride = p.a.stride, cStride = p.c.stride;
  const float* a = p.a.data + row * aStride;
  float* const c = p.c.data + row * cStride + column;
  Floats sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    sums[i / kVectors][i % kVectors] =
        p.continues ? read(c + i / kVectors * cStride + i % kVectors * kLanes) : zeros();
  }
  b += column;
  for (const float* end = a + p.depth; a != end; ++a, b += bStride, ahead += kVectors * kLanes) {
#pragma GCC unroll 4
    for (int64_t at = 0; at < kVectors * kLanes; at += kLine) __builtin_prefetch(ahead + at, 0, 2);
    // The shorter side of the tile stays in registers.
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int r = kRows < kVectors ? i % kRows : i / kVectors;
      const int v = kRows < kVectors ? i / kRows : i % kVectors;
      sums[r][v] = hn::MulAdd(splat(a[r * aStride]), read(b + v * kLanes), sums[r][v]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    hn::StoreU(sums[i / kVectors][i % kVectors], kFloats,
               c + i / kVectors * cStride + i % kVectors * kLanes);
  }
}

template <int kRows, class Stored>
HWY_INLINE void strip(const Product& p, int64_t row, const Stored* b, int64_t bStride,
                      const Stored* ahead) {
  constexpr int kVectors = kRows <= 3 || kLanes != 8 ? 4 : 2;  // AVX2 has 16 registers
  int64_t column = 0;
  for (; column + kVectors * kLanes <= p.columns; column += kVectors * kLanes)
    tile<kRows, kVectors>(p, row, column, b, bStride, ahead + column * p.depth);
  for (; column + kLanes <= p.columns; column += kLanes)
    tile<kRows, 1>(p, row, column, b, bStride, ahead + column * p.depth);
}

/// `next` is dense memory of the size of b, or null.
template <class Stored>
void multiply(const Product& p, const Stored* b, int64_t bStride, const Stored* next = nullptr) {
  for (int64_t row = 0; row < p.rows; row += kMostRows) {
    const Stored* ahead = row == 0 && next != nullptr ? next : b;
    switch (std::min(p.rows - row, kMostRows)) {
      case 1: strip<1>(p, row, b, bStride, ahead); break;
      case 2: strip<2>(p, row, b, bStride, ahead); break;
      case 3: strip<3>(p, row, b, bStride, ahead); break;
      case 4: strip<4>(p, row, b, bStride, ahead); break;
      case 5: strip<5>(p, row, b, bStride, ahead); break;
      default: strip<kMostRows>(p, row, b, bStride, ahead);
    }
  }
  for (int64_t column = p.columns / kLanes * kLanes; column < p.columns; ++column) {
    for (int64_t row = 0; row < p.rows; ++row) {
      float sum = p.continues ? p.c[row][column] : 0;
      for (int64_t i = 0; i < p.depth; ++i) sum += p.a[row][i] * realOf(b[i * bStride + column]);
      p.c[row][column] = sum;
    }
  }
}

}  // namespace regrad::kernels::HWY_NAMESPACE::streamed
HWY_AFTER_NAMESPACE();

#endif
