#include <bit>

#include "base/forced_paths.hpp"
#include "kernels/gemm/blocking.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/packed_rows.hpp"
#include "kernels/simd.hpp"

// A product of floats with a packed matrix, for many rows and for the gradient. Each task owns a
// block of y. For each block of the sum it unpacks its part of w into L2, as the micro-kernel of
// floats reads it, and runs the rows of x past it.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/codes/packed_panels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/codes/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

/// The codes from `at` on, which is a multiple of kLanes.
template <int Bits>
HWY_INLINE Floats codesAt(const uint8_t* row, uint64_t at) {
  if constexpr (Bits == 8) {
    const hn::Rebind<uint8_t, hn::ScalableTag<float>> bytes;
    return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(bytes, row + at)));
  } else {
    const uint8_t* first = row + at * Bits / 32 * 4;
    Words word = spreadWord(first);
    if constexpr (kLanes * Bits > 32)
      word = hn::IfThenElse(hn::FirstN(kInts, kLanes / 2), word, spreadWord(first + 4));
    const int skipped = kLanes * Bits < 32 ? static_cast<int>(at * Bits % 32) : 0;
    const Words shifts = hn::And(hn::Iota(kInts, 0) * words(Bits), words(31)) + words(skipped);
    return hn::ConvertTo(kFloats, hn::And(word >> shifts, words((1 << Bits) - 1)));
  }
}

template <int Bits>
HWY_FLATTEN void unpackAs(const PackedParts& w, gemm::Range rows, gemm::Range columns, float* to,
                          int64_t width, int64_t panelStride) {
  constexpr int64_t kAhead = 8;  // rows, whose pieces lie too far apart for the hardware to see
  const int shift = std::countr_zero(static_cast<uint64_t>(w.blockSize));
  for (int64_t i = rows.begin; i < rows.end(); ++i, to += width) {
    const PackedRow row = w.row(i), later = w.row(std::min(i + kAhead, w.n - 1));
    prefetch(reinterpret_cast<uintptr_t>(later.codes + columns.begin * Bits / 8),
             columns.size * Bits / 8 + kAlignment);
    __builtin_prefetch(later.scales + (columns.begin >> shift));
    float* panel = to;
    for (int64_t first = columns.begin; first < columns.end();
         first += width, panel += panelStride) {
      for (int64_t at = first, end = std::min(first + width, columns.end()); at < end;
           at += kLanes) {
        const Floats centred = codesAt<Bits>(row.codes, at) - splat(row.zero<Bits>(at >> shift));
        Whole{at - first}.store(centred * splat(row.scales[at >> shift]), panel);
      }
    }
  }
}

/// Some rows and columns of w, in panels of `width` columns. All are whole vectors.
void unpackPanels(const PackedParts& w, gemm::Range rows, gemm::Range columns, float* to,
                  int64_t width, int64_t panelStride) {
  (w.bits == 2   ? unpackAs<2>
   : w.bits == 4 ? unpackAs<4>
                 : unpackAs<8>)(w, rows, columns, to, width, panelStride);
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(unpackPanels);

namespace {

using namespace gemm;

class PanelPlan {
 public:
  PanelPlan(const PackedShape& shape, int threads)
      : s_(shape),
        terms_(s_.transposed ? s_.depth() : s_.n),
        columns_(s_.transposed ? s_.n : s_.depth()),
        sum_(Split::atMost(takenByForce(Path::blocks) ? kLine<float> : 2 * kBlockDepth<float>,
                           terms_, kLine<float>)),
        panelStride_(staggered<float>(sum_.largest() * tile_.columns)),
        steps_(evenSteps(sum_.largest(), 1)) {
    const double work =
        static_cast<double>(std::max<int64_t>(s_.rows, 4) * columns_) * static_cast<double>(terms_);
    const int useful = usefulThreads(work, threads);
    workers_ = useful == 1 ? 1 : threads;
    grid_ = chooseGrid(tile_, s_.rows, columns_, terms_, cachedElements<float>() / sum_.largest(),
                       1, useful);
    panels_ =
        scratch_.reserve(ceilDiv(grid_.columns.largest(), tile_.columns) * panelStride_, workers_);
    if (s_.transposed) rowsOfW_ = scratch_.reserve(panelStride_, workers_);
  }

  size_t scratchBytes() const { return scratch_.bytes(); }

  void run(const Call& call) const {
    const PackedParts w(s_, call, 1);
    runTasks(call.pool, grid_.count(), workers_ > 1, [&](int64_t task, int worker) {
      const Range columns = grid_.columnsOf(task);
      for (int64_t part = 0; part < sum_.count(); ++part) {
        unpack(w, sum_[part], columns, panels_.in(call, worker), rowsOfW_.in(call, worker));
        multiplyRows(call, grid_.rowsOf(task), sum_[part], columns, panels_.in(call, worker));
      }
    });
  }

 private:
  void unpack(const PackedParts& w, Range sum, Range columns, float* panels, float* rowsOfW) const {
    const auto routine = HWY_DYNAMIC_DISPATCH(unpackPanels);
    if (!s_.transposed) return routine(w, sum, columns, panels, tile_.columns, panelStride_);
    for (int64_t at = columns.begin; at < columns.end(); at += tile_.columns) {
      const Range own{at, std::min(tile_.columns, columns.end() - at)};
      routine(w, own, sum, rowsOfW, sum.size, 0);
      packPanels<float>({rowsOfW, sum.size, own.size, {1, sum.size}}, panels, panelStride_);
      panels += panelStride_;
    }
  }

  /// Each chunk of rows fetches the next.
  void multiplyRows(const Call& call, Range rows, Range sum, Range columns,
                    const float* panels) const {
    constexpr int64_t kChunk = 48;
    const Matrix<float> x{call.in(0), s_.rows, terms_, {terms_, 1}};
    for (int64_t row = rows.begin; row < rows.end(); row += kChunk) {
      const int64_t count = std::min(kChunk, rows.end() - row);
      Lookahead ahead(tile_.countIn(count, columns.size));
      if (const int64_t left = rows.end() - row - count; left > 0)
        ahead.add(x.part({row + count, std::min(kChunk, left)}, sum));
      multiply<float>({.rows = count,
                       .columns = columns.size,
                       .depth = sum.size,
                       .a = {x.data + row * terms_ + sum.begin, terms_},
                       .steps = steps_.data(),
                       .b = {panels, tile_.columns, panelStride_},
                       .c = {call.out(0) + row * columns_ + columns.begin, columns_},
                       .accumulate = sum.begin > 0,
                       .ahead = &ahead});
    }
  }

  PackedShape s_;
  TileShape tile_ = tileShape<float>();
  int64_t terms_, columns_;
  Split sum_;
  int64_t panelStride_;
  Ints steps_;
  int workers_ = 1;
  Grid grid_;
  ScratchLayout<float> scratch_;
  Region<float> panels_, rowsOfW_;
};

}  // namespace

Kernel packedByPanels(const PackedShape& shape, int threads) {
  return kernelOf(PanelPlan(shape, threads));
}

}  // namespace regrad::kernels
#endif
