#include "kernels/packed_matmul.hpp"

#include "base/forced_paths.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

// A vector of bytes yields a vector of their lowest codes, then one of the next, and so on. The
// weights are used in that order, the plane order, and the far smaller x is reordered to suit.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/packed_matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/packed_rows.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Calls use(position in the block, codes as floats) for each vector of a block.
template <int Bits, class D, class Use>
HWY_INLINE HWY_FLATTEN void forEachCode(D d, const uint8_t* codes, int64_t blockSize, Use use) {
  const hn::RebindToSigned<D> ints;
  const hn::Rebind<uint8_t, D> bytes;
  const int64_t lanes = hn::Lanes(d);
  const auto mask = hn::Set(ints, (1 << Bits) - 1);
#pragma GCC unroll 2
  for (int64_t at = 0; at < blockSize; codes += lanes) {
    auto left = hn::PromoteTo(ints, hn::LoadU(bytes, codes));
#pragma GCC unroll 4
    for (int plane = 0; plane < 8 / Bits; ++plane, at += lanes) {
      use(at, hn::ConvertTo(d, plane + 1 < 8 / Bits ? hn::And(left, mask) : left));
      left = hn::ShiftRight<Bits>(left);
    }
  }
}

/// A block adds scale (sum of code x - zero sum of x), which saves two operations on each code.
/// kSize is that of a block, where that is known.
template <int Bits, class D, int Rows, int64_t kSize, bool kMiddle>
HWY_INLINE HWY_FLATTEN void dotBlocks(const PackedRow& row, const float* x, float* y) {
  constexpr int64_t kAhead = 2048;  // bytes: what memory delivers while it answers
  const D d;
  const int64_t size = kSize > 0 ? kSize : row.shape.blockSize, blocks = row.shape.blocks;
  const int64_t lanes = hn::Lanes(d), stride = blocks * (size + lanes);
  hn::Vec<D> sums[Rows], parts[Rows];
#pragma GCC unroll 4
  for (auto& sum : sums) sum = hn::Zero(d);
  const uint8_t* codes = row.codes;
  for (int64_t block = 0; block < blocks; ++block, codes += size * Bits / 8, x += size + lanes) {
    __builtin_prefetch(codes + kAhead);
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) {
      parts[i] = hn::LoadU(d, x + i * stride + size);
      if constexpr (!kMiddle) parts[i] *= hn::Set(d, row.zero<Bits>(block));
    }
    forEachCode<Bits>(d, codes, size, [&](int64_t at, auto code) {
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i)
        parts[i] = hn::MulAdd(code, hn::LoadU(d, x + i * stride + at), parts[i]);
    });
    const auto scale = hn::Set(d, row.scales[block]);
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) sums[i] = hn::MulAdd(parts[i], scale, sums[i]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < Rows; ++i) y[i * row.shape.n] = hn::GetLane(hn::SumOfLanes(d, sums[i]));
}

template <int Bits, class D, int Rows>
void dotRows(const PackedRow& row, const float* x, float* y) {
  constexpr int64_t kUsual = 32;
  if constexpr (Bits == 4) {
    if (row.shape.blockSize == kUsual) {
      return row.zeros == nullptr ? dotBlocks<Bits, D, Rows, kUsual, true>(row, x, y)
                                  : dotBlocks<Bits, D, Rows, kUsual, false>(row, x, y);
    }
  }
  row.zeros == nullptr ? dotBlocks<Bits, D, Rows, 0, true>(row, x, y)
                       : dotBlocks<Bits, D, Rows, 0, false>(row, x, y);
}

template <int Bits, class D>
PackedRoutines routinesFor(D d) {
  return {static_cast<int64_t>(hn::Lanes(d)), dotRows<Bits, D, 1>, dotRows<Bits, D, kPackedRows>};
}

/// A vector must not reach past a block, which has at least four bytes.
template <int Bits>
PackedRoutines routinesFor(int64_t blockSize) {
  if (blockSize * Bits / 8 >= vec::kLanes) return routinesFor<Bits>(hn::ScalableTag<float>());
  return routinesFor<Bits>(hn::CappedTag<float, 4>());
}

PackedRoutines packedRoutines(int bits, int64_t blockSize) {
  return bits == 2   ? routinesFor<2>(blockSize)
         : bits == 4 ? routinesFor<4>(blockSize)
                     : routinesFor<8>(blockSize);
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(packedRoutines);

namespace {

// Up to here, unpacking the weights again for each few rows costs less than storing and packing
// them.
constexpr int64_t kFewRows = 12;

class PackedProduct {
 public:
  explicit PackedProduct(const PackedShape& shape)
      : s_(shape), routines_(HWY_DYNAMIC_DISPATCH(packedRoutines)(shape.bits, shape.blockSize)) {}

  Kernel direct() const {
    const int64_t stride = s_.blocks * (s_.blockSize + routines_.lanes);
    const auto run = [*this, stride](const Call& call) {
      auto* x = reinterpret_cast<float*>(call.scratch);
      layOutBlocks(call.in(0), x);
      const PackedParts w(s_, call, 1);
      forRanges(call.pool, s_.n, s_.depth() * s_.rows / 4, [&](int64_t begin, int64_t end) {
        for (int64_t n = begin; n < end; ++n) {
          const PackedRow weights = w.row(n);
          float* y = call.out(0) + n;
          int64_t i = 0;
          for (; i + kPackedRows <= s_.rows; i += kPackedRows)
            routines_.dotMany(weights, x + i * stride, y + i * s_.n);
          for (; i < s_.rows; ++i) routines_.dotOne(weights, x + i * stride, y + i * s_.n);
        }
      });
    };
    return {run, s_.rows * stride * sizeof(float)};
  }

 private:
  void toPlanes(const float* from, float* to, int64_t count) const {
    const int64_t planes = 8 / s_.bits;
    const int64_t lanes = routines_.lanes;
    for (int64_t at = 0; at < count; at += planes * lanes) {
      for (int64_t plane = 0; plane < planes; ++plane) {
        for (int64_t lane = 0; lane < lanes; ++lane)
          to[at + plane * lanes + lane] = from[at + lane * planes + plane];
      }
    }
  }

  /// As PackedRoutines::dotOne reads x.
  void layOutBlocks(const float* x, float* to) const {
    const int64_t size = s_.blockSize, lanes = routines_.lanes;
    const float factor =
        s_.zeros == PackedShape::Zeros::middle ? -static_cast<float>(1 << (s_.bits - 1)) : -1;
    for (int64_t block = 0; block < s_.rows * s_.blocks; ++block, x += size, to += size + lanes) {
      toPlanes(x, to, size);
      for (int64_t lane = 0; lane < lanes; ++lane) {
        float sum = 0;
        for (int64_t at = lane; at < size; at += lanes) sum += to[at];
        to[size + lane] = factor * sum;
      }
    }
  }

  PackedShape s_;
  PackedRoutines routines_;
};

}  // namespace

Kernel packedMatmul(const PackedShape& shape, int threads) {
  const bool isDirect = shape.transposed && shape.rows <= kFewRows && !takenByForce(Path::packing);
  return isDirect ? PackedProduct(shape).direct() : packedByPanels(shape, threads);
}

}  // namespace regrad::kernels
#endif
