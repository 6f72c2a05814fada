#include "kernels/conv/winograd_transforms.hpp"

#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/winograd_transforms.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::convolution::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
namespace vec = kernels::HWY_NAMESPACE::vec;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

template <size_t kRows, size_t kColumns>
constexpr Coefficients<kColumns, kRows> transposed(const Coefficients<kRows, kColumns>& matrix) {
  Coefficients<kColumns, kRows> result{};
  for (size_t i = 0; i < kRows; ++i) {
    for (size_t j = 0; j < kColumns; ++j) result[j][i] = matrix[i][j];
  }
  return result;
}

constexpr auto kB = transposed(kBt);
constexpr auto kAt = transposed(kA);
constexpr auto kGt = transposed(kG);

/// The term that a sum starts from: one that needs no multiplication, if there is one.
template <size_t kSize>
constexpr size_t leadingTerm(const std::array<float, kSize>& row) {
  for (size_t j = 0; j < kSize; ++j) {
    if (row[j] == 1) return j;
  }
  return 0;
}

/// y = M x, from row kRow on. Once unrolled, the tests of the coefficients fold away.
template <const auto& kM, size_t kRow = 0>
HWY_INLINE void apply(const Vector* x, Vector* y) {
  const Floats d;
  constexpr auto kWeights = kM[kRow];
  constexpr size_t kLead = leadingTerm(kWeights);
  Vector sum = x[kLead];
  if constexpr (kWeights[kLead] != 1) sum = hn::Mul(sum, hn::Set(d, kWeights[kLead]));
#pragma GCC unroll 6
  for (size_t j = 0; j < kWeights.size(); ++j) {
    const float weight = kWeights[j];
    if (j == kLead || weight == 0) continue;
    if (weight > 0) {
      sum = weight == 1 ? hn::Add(sum, x[j]) : hn::MulAdd(hn::Set(d, weight), x[j], sum);
    } else {
      sum = weight == -1 ? hn::Sub(sum, x[j]) : hn::NegMulAdd(hn::Set(d, -weight), x[j], sum);
    }
  }
  y[kRow] = sum;
  if constexpr (kRow + 1 < kM.size()) apply<kM, kRow + 1>(x, y);
}

template <const auto& kM>
constexpr bool kOverlaps = false;
template <>
constexpr bool kOverlaps<kB> = true;

/// to = M from M' for one vector of each element, first along the rows and then down the columns.
template <const auto& kM, bool kClipped, class Read, class Written>
HWY_INLINE void sandwich(const Patch<const float>& from, const Patch<float>& to, Read read,
                         Written written) {
  constexpr int kOut = kM.size(), kIn = kM[0].size();
  const auto has = [](uint64_t present, int i, int j) {
    return !kClipped || (present >> (8 * i + j) & 1) != 0;
  };
  Vector half[kIn][kOut];
#pragma GCC unroll 6
  for (int i = 0; i < kIn; ++i) {
    const int64_t row = from.corner + i * from.rowStride;
    Vector x[kIn];
#pragma GCC unroll 6
    for (int j = 0; j < kIn; ++j) {
      x[j] = has(from.present, i, j) ? read.load(from.data + (row + j * from.columnStride))
                                     : vec::zeros();
    }
    apply<kM>(x, half[i]);
  }
#pragma GCC unroll 6
  for (int j = 0; j < kOut; ++j) {
    const int64_t column = to.corner + j * to.columnStride;
    Vector x[kIn], y[kOut];
#pragma GCC unroll 6
    for (int i = 0; i < kIn; ++i) x[i] = half[i][j];
    apply<kM>(x, y);
#pragma GCC unroll 6
    for (int i = 0; i < kOut; ++i) {
      if (!has(to.present, i, j)) continue;
      float* place = to.data + (column + i * to.rowStride);
      written.store(kOverlaps<kM> ? y[i] + written.load(place) : y[i], place);
    }
  }
}

template <const auto& kM, bool kClipped>
HWY_NOINLINE void sandwiches(Patch<const float> from, Patch<float> to, int64_t count) {
  vec::forEachVector(0, count, [&](auto part) {
    if constexpr (kM.size() == kPatchSide && !kOverlaps<kM>) {
      sandwich<kM, kClipped>(from, to, part, vec::Whole{part.at});
    } else {
      sandwich<kM, kClipped>(from, to, vec::Whole{part.at}, part);
    }
  });
}

template <const auto& kM>
void sandwiches(const Patch<const float>& from, const Patch<float>& to, int64_t count) {
  const bool whole = (from.present & to.present) == Patch<float>::kWhole;
  whole ? sandwiches<kM, false>(from, to, count) : sandwiches<kM, true>(from, to, count);
}

void transform(Transform kind, const Patch<const float>& from, const Patch<float>& to,
               int64_t count) {
  switch (kind) {
    case Transform::input: return sandwiches<kBt>(from, to, count);
    case Transform::filter: return sandwiches<kG>(from, to, count);
    case Transform::output: return sandwiches<kAt>(from, to, count);
    case Transform::outputGrad: return sandwiches<kA>(from, to, count);
    case Transform::inputGrad: return sandwiches<kB>(from, to, count);
    case Transform::filterGrad: return sandwiches<kGt>(from, to, count);
  }
}

}  // namespace
}  // namespace regrad::kernels::convolution::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels::convolution {

HWY_EXPORT(transform);

void transform(Transform kind, const Patch<const float>& from, const Patch<float>& to,
               int64_t count) {
  HWY_DYNAMIC_DISPATCH(transform)(kind, from, to, count);
}

}  // namespace regrad::kernels::convolution
#endif
