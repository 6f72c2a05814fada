#include "kernels/byte_conv.hpp"

#include "base/forced_paths.hpp"
#include "base/memory.hpp"
#include "kernels/codes/byte_layout.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/codes/byte_conv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/codes/byte_operands-inl.hpp"
#include "kernels/codes/small_bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

constexpr int kRows = 6;
constexpr int kVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr int64_t kColumns = kVectors * kLanes;

using Sums = Words[kRows][kVectors];

/// The products of so many rows of the image with a panel.
template <class D, int Rows>
HWY_FLATTEN void multiplyTile(const ByteLayout& s, const uint8_t* image, const int64_t* starts,
                              const uint8_t* panel, Sums& result) {
  Words sums[Rows][kVectors];
#pragma GCC unroll 24
  for (int k = 0; k < Rows * kVectors; ++k) sums[k / kVectors][k % kVectors] = words(0);
  const uint8_t* rows[Rows];
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) rows[i] = image + starts[i];
  constexpr int64_t kSteps = D::kSaturates ? 2 : 1;  // in four channels
  const int64_t runBytes = s.runBytes;
  for (const int64_t run : s.runs) {
    for (int64_t at = run; at < run + runBytes; at += 4 * kSteps) {
#pragma GCC unroll 2
      for (int64_t step = 0; step < kSteps; ++step, panel += 4 * kColumns) {
        Words w[kVectors];
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) w[j] = loadWords(panel + 4 * kLanes * j);
#pragma GCC unroll 6
        for (int i = 0; i < Rows; ++i) {
          const Words x = spreadWord(rows[i] + at + 4 * step);
#pragma GCC unroll 4
          for (int j = 0; j < kVectors; ++j) {
            if constexpr (D::kSaturates) {
              sums[i][j] = D::addPairs(sums[i][j], x, w[j]);
            } else {
              sums[i][j] = D::addQuads(sums[i][j], x, w[j]);
            }
          }
        }
      }
    }
  }
#pragma GCC unroll 24
  for (int k = 0; k < Rows * kVectors; ++k)
    result[k / kVectors][k % kVectors] = sums[k / kVectors][k % kVectors];
}

/// Some rows of y, in the columns of one panel.
template <class D>
class Task {
 public:
  Task(const ByteLayout& s, const Call& call, int64_t panel)
      : s_(s),
        image_(reinterpret_cast<const uint8_t*>(call.scratch)),
        panel_(call.in<uint8_t>(1) + panel * s.panelBytes()),
        y_(call.out(0) + panel * kColumns),
        columns_(std::min(kColumns, s.outChannels - panel * kColumns)) {
    std::array<int32_t, kColumns> zeros{};
    for (int64_t j = 0; j < columns_; ++j)
      zeros[j] = zeroOfW(s, call, s.zeroPerChannel ? panel * kColumns + j : 0);
    for (int j = 0; j < kVectors; ++j) {
      zeros_[j] = loadWords(&zeros[j * kLanes]);
      offsets_[j] =
          loadWords(panel_ + s.depth * kColumns + 4 * kLanes * j) * words(zeroOfX(s, call));
    }
  }

  /// `rowSums` is null where all zeros of w are 0.
  void onBytes(int64_t begin, int64_t end, const int32_t* rowSums, void* /*own*/) const {
    corrected<kRows>(begin, end, rowSums, [&](int64_t row, int64_t rows, Sums& sums) {
      multiply(row, rows, 0, panel_, sums);
    });
  }

#if REGRAD_X86
  void onBytes(int64_t begin, int64_t end, const int32_t* rowSums, void* own) const
    requires std::is_same_v<D, SmallDots>
  {
    const SmallPanel<kVectors> panel(s_, panel_, own);
    corrected<SmallPanel<kVectors>::kRows>(begin, end, rowSums,
                                           [&](int64_t row, int64_t rows, Sums& sums) {
                                             panel.multiply(image_, &s_.starts[row], rows, sums);
                                           });
  }
#endif

  void widened(int64_t begin, int64_t end, uint8_t* wide) const {
    widenPanel<D>(s_, panel_, zeros_, wide);
    forEachTile<kRows>(begin, end, [&](int64_t row, int64_t rows) {
      Sums m[6];
      for (int64_t part = 0; part < s_.parts(); ++part)
        multiply(row, rows, part, wide + part * (s_.depth / 3) * 2 * kColumns, m[part]);
      for (int64_t i = 0; i < rows; ++i) {
        s_.winograd ? storeFour(row + i, m, i) : store(row + i, [&](int j) { return m[0][i][j]; });
      }
    });
  }

 private:
  /// Stores the sums of products of bytes, less the terms of their zeros.
  template <int Rows, class Multiply>
  HWY_INLINE void corrected(int64_t begin, int64_t end, const int32_t* rowSums,
                            Multiply multiplyRows) const {
    forEachTile<Rows>(begin, end, [&](int64_t row, int64_t rows) {
      Sums sums;
      multiplyRows(row, rows, sums);
      for (int64_t i = 0; i < rows; ++i) {
        store(row + i, [&](int j) {
          const Words sum = sums[i][j] - offsets_[j];
          return rowSums == nullptr ? sum : sum - zeros_[j] * words(rowSums[row + i]);
        });
      }
    });
  }

  /// Calls visit(row, rows). The last tiles are evened out, since a low one waits for its loads.
  template <int Rows, class Visit>
  HWY_INLINE void forEachTile(int64_t row, int64_t end, Visit visit) const {
    while (row < end) {
      const int64_t left = end - row;
      const int64_t rows = left > int64_t{3} * Rows ? Rows : ceilDiv(left, ceilDiv(left, Rows));
      for (int64_t i = 0; i < rows && !s_.winograd; ++i) {
        for (int64_t j = 0; j < columns_; j += kAlignment / 4)
          __builtin_prefetch(y_ + (row + i) * s_.outChannels + j, 1);
      }
      visit(row, rows);
      row += rows;
    }
  }

  void multiply(int64_t row, int64_t rows, int64_t part, const uint8_t* panel, Sums& sums) const {
    static constexpr std::array kByRows = {multiplyTile<D, 1>, multiplyTile<D, 2>,
                                           multiplyTile<D, 3>, multiplyTile<D, 4>,
                                           multiplyTile<D, 5>, multiplyTile<D, kRows>};
    kByRows[rows - 1](s_, image_ + part * s_.partBytes(), &s_.starts[row], panel, sums);
  }

  /// Winograd's results, from row `i` of its products.
  HWY_INLINE void storeFour(int64_t row, const Sums (&m)[6], int64_t i) const {
    Words y[4][kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      const Words even = m[1][i][j] + m[2][i][j], odd = m[1][i][j] - m[2][i][j];
      const Words farEven = m[3][i][j] + m[4][i][j], farOdd = m[3][i][j] - m[4][i][j];
      y[0][j] = m[0][i][j] + even + farEven;
      y[1][j] = odd + hn::ShiftLeft<1>(farOdd);
      y[2][j] = even + hn::ShiftLeft<2>(farEven);
      y[3][j] = odd + hn::ShiftLeft<3>(farOdd + words(3) * m[5][i][j]);
    }
    const Words third = words(static_cast<int32_t>(0xAAAAAAAB));  // modulo 2^32
    const int64_t width = s_.window.output.back(), at = row % s_.rowsInLine * 4;
    for (int64_t k = 0; k < std::min<int64_t>(4, width - at); ++k) {
      store(row / s_.rowsInLine * width + at + k,
            [&](int j) { return hn::ShiftRight<3>(y[k][j] * third); });
    }
  }

  template <class SumOf>
  HWY_INLINE void store(int64_t pixel, SumOf sumOf) const {
    float* y = y_ + pixel * s_.outChannels;
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      const Words sum = sumOf(j);
      const Floats bits = s_.givesFloats ? hn::ConvertTo(kFloats, sum) : hn::BitCast(kFloats, sum);
      if (const int64_t left = columns_ - j * kLanes; left >= kLanes) {
        Whole{j * kLanes}.store(bits, y);
      } else if (left > 0) {
        Partial{j * kLanes, left}.store(bits, y);
      }
    }
  }

  Words zeros_[kVectors];    ///< of w
  Words offsets_[kVectors];  ///< xZero sum(w)
  const ByteLayout& s_;
  const uint8_t* image_;
  const uint8_t* panel_;
  float* y_;
  int64_t columns_;
};

/// Rows are cut so that a task's stay in cache for the next panel, and each thread has some tasks.
int64_t rowsOfTask(const ByteLayout& s, int threads) {
  constexpr int64_t kMostRows = 384, kLeastRows = 48;
  const int64_t rows = std::ssize(s.starts);
  if (rows > kRows && takenByForce(Path::blocks)) return kRows;
  const int64_t wanted = threads == 1 ? 1 : ceilDiv(int64_t{8} * threads, s.panels());
  int64_t parts = ceilDiv(rows, std::clamp(ceilDiv(rows, wanted), kLeastRows, kMostRows));
  // The kernels on either side share their work out by rows.
  if (parts > threads) parts = roundUp(parts, threads);
  return ceilDiv(rows, parts);
}

template <class D>
Kernel kernelOf(const std::shared_ptr<const ByteLayout>& layout, int threads) {
  const int64_t rows = std::ssize(layout->starts), each = rowsOfTask(*layout, threads);
  const int64_t sumsAt = roundUp(layout->lines * layout->lineBytes, kAlignment);
  const int64_t ownAt = sumsAt + (D::kSaturates ? 0 : roundUp(4 * rows, kAlignment));
  const auto ownBytes = static_cast<int64_t>(spacedOut(workerBytes(*layout)));
  const auto run = [=](const Call& call) {
    const ByteLayout& s = *layout;
    auto* image = reinterpret_cast<uint8_t*>(call.scratch);
    const int64_t lines = itemsPerTask(s.lineBytes / 2);
    call.pool.run(ceilDiv(s.lines, lines), [&](int64_t task, int worker) {
      for (int64_t line = task * lines; line < std::min(s.lines, (task + 1) * lines); ++line)
        copyLine<D>(s, call, line, image + line * s.lineBytes, image + ownAt + worker * ownBytes);
    });
    int32_t* rowSums = nullptr;
    if constexpr (!D::kSaturates) {
      if (hasZerosOfW(s, call)) {
        rowSums = reinterpret_cast<int32_t*>(image + sumsAt);
        forRanges(call.pool, rows, s.depth / 4,
                  [&](int64_t begin, int64_t end) { sumRows<D>(s, call, begin, end, rowSums); });
      }
    }
    call.pool.run(ceilDiv(rows, each) * s.panels(), [&](int64_t number, int worker) {
      const Task<D> task(s, call, number % s.panels());
      const int64_t begin = number / s.panels() * each, end = std::min(begin + each, rows);
      if constexpr (D::kSaturates) {
        task.widened(begin, end, image + ownAt + worker * ownBytes);
      } else {
        task.onBytes(begin, end, rowSums, image + ownAt + worker * ownBytes);
      }
    });
  };
  return {run, static_cast<size_t>(ownAt + threads * ownBytes)};
}

template <class D>
std::shared_ptr<const ByteLayout> layoutFor(const ByteConvShape& shape, bool winograd = false) {
  return std::make_shared<const ByteLayout>(
      shape, ByteTile{kColumns, D::kSaturates, D::kFirstIsSigned}, winograd);
}

#if REGRAD_X86
/// `faster` for the runs that it `suits`, and else `general`. Both give the same sums.
template <class Suits>
Kernel preferring(const Kernel& faster, Suits suits, const Kernel& general) {
  return {[=](const Call& call) { (suits(call) ? faster : general).run(call); },
          std::max(faster.scratchBytes, general.scratchBytes)};
}

/// Weights that were quantised to 7 bits need no widening. Winograd saves more than that.
Kernel withoutVnni(const std::shared_ptr<const ByteLayout>& s, int threads) {
  const auto isSmall = [s](const Call& call) { return !s->maySaturate(call.in<uint8_t>(1)); };
  const auto direct = [&] {
    return preferring(kernelOf<SmallDots>(layoutFor<SmallDots>(*s), threads), isSmall,
                      kernelOf<Dots<false>>(s, threads));
  };
  if (!suitsWinograd(*s)) return direct();
  Kernel winograd = kernelOf<Dots<false>>(layoutFor<Dots<false>>(*s, true), threads);
  if (fitsWinograd(s->depth, 255)) return winograd;
  return preferring(winograd, [s](const Call& call) { return !hasZerosOfW(*s, call); }, direct());
}
#endif

template <class D>
Kernel fastestFor(const std::shared_ptr<const ByteLayout>& s, int threads) {
#if REGRAD_X86
  if constexpr (D::kSaturates) return withoutVnni(s, threads);
#endif
  return kernelOf<D>(s, threads);
}

template <class D>
Prepacked prepackedFor(const ByteConvShape& shape, int threads) {
  const std::shared_ptr<const ByteLayout> s = layoutFor<D>(shape);
  const auto pack = [s](const Call& call) {
    call.pool.run(s->panels(), [&](int64_t i, int) {
      s->packPanel(call.in<uint8_t>(0), i, call.out<uint8_t>(0));
    });
  };
  return {.pack = {pack},
          .packedBytes = static_cast<size_t>(s->packedBytes()),
          .format = "bytes " + toString({s->depth, s->inChannels, s->outChannels, s->inStride,
                                         s->outStride, s->wFlip(), kColumns}),
          .kernel = fastestFor<D>(s, threads)};
}

Prepacked prepackedBytes(const ByteConvShape& shape, int threads) {
  return withDots([&]<class D>(D) { return prepackedFor<D>(shape, threads); });
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(prepackedBytes);

Prepacked prepackedByteConv(const ByteConvShape& shape, int threads) {
  return HWY_DYNAMIC_DISPATCH(prepackedBytes)(shape, threads);
}

Kernel byteConv(const ByteConvShape& shape, int threads) {
  const Prepacked parts = prepackedByteConv(shape, threads);
  const size_t packedAt = roundUp(parts.kernel.scratchBytes, kAlignment);
  const auto both = [parts, packedAt](const Call& call) {
    void* const packed = call.scratch + packedAt;
    parts.pack.run({call.inputs + 1, &packed, nullptr, call.pool});
    const std::array<const void*, 4> inputs = {call.inputs[0], packed, call.inputs[2],
                                               call.inputs[3]};
    parts.kernel.run({inputs.data(), call.outputs, call.scratch, call.pool});
  };
  return {both, packedAt + parts.packedBytes};
}

}  // namespace regrad::kernels
#endif
