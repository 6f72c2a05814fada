// Products on x86 without VNNI, for weights of which no two neighbours can saturate 16 bits. Most
// such weights are so small that two lines of a panel can be added before they are widened.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_CODES_SMALL_BYTES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_CODES_SMALL_BYTES_INL
#undef REGRAD_KERNELS_CODES_SMALL_BYTES_INL
#else
#define REGRAD_KERNELS_CODES_SMALL_BYTES_INL
#endif

#include "kernels/codes/byte_layout.hpp"
#include "kernels/codes/dots-inl.hpp"

#if REGRAD_X86
HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::vec {

/// In the place of Dots<false>.
struct SmallDots {
  static constexpr bool kSaturates = false, kFirstIsSigned = false;

  static HWY_INLINE Words addQuads(Words sum, Words a, Words b) {
    return addWidened(sum, Dots<false>::addQuads(words(0), a, b));
  }

  /// Adds the int16 halves of each lane. AVX2 has no register left for the ones.
  static HWY_INLINE Words addWidened(Words sum, Words halves) {
    using Ones = int32_t __attribute__((vector_size(sizeof(Words))));
    static constexpr Ones kOnes = Ones{} + 0x10001;
    asm("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0" : "+v"(sum.raw), "+v"(halves.raw) : "m"(kOnes));
    return sum;
  }
};

/// The lines of a panel, sorted into those that go in twos and those that go alone.
template <int Vectors>
class SmallPanel {
 public:
  static constexpr int kRows = 4;

  /// A line, and where a row of the image has its terms.
  struct Line {
    const uint8_t* w;
    int64_t at;
  };

  SmallPanel(const ByteLayout& s, const uint8_t* panel, void* memory)
      : twos_(static_cast<Line*>(memory)), alone_(twos_), end_(twos_ + s.depth / 4) {
    Line* last = end_;
    Line waiting{};
    for (const int64_t run : s.runs) {
      for (int64_t at = run; at < run + s.runBytes; at += 4, panel += 4 * kLanes * Vectors) {
        if (waiting.w != nullptr && fitTogether(waiting.w, panel)) {
          *alone_++ = std::exchange(waiting, {});
          *alone_++ = {panel, at};
          continue;
        }
        if (waiting.w != nullptr) *--last = waiting;
        waiting = {panel, at};
      }
    }
    if (waiting.w != nullptr) *--last = waiting;
  }

  /// Where there are fewer rows than kRows, the last is taken again.
  HWY_NOINLINE HWY_FLATTEN void multiply(const uint8_t* image, const int64_t* starts, int64_t count,
                                         Words (*result)[Vectors]) const {
    Words sums[kRows][Vectors];
    const uint8_t* rows[kRows];
#pragma GCC unroll 4
    for (int64_t i = 0; i < kRows; ++i) rows[i] = image + starts[std::min(i, count - 1)];
#pragma GCC unroll 16
    for (int k = 0; k < kRows * Vectors; ++k) sums[k / Vectors][k % Vectors] = words(0);
    for (const Line *line = twos_, *end = alone_; line != end; line += 2) add<2>(line, rows, sums);
    for (const Line *line = alone_, *end = end_; line != end; ++line) add<1>(line, rows, sums);
#pragma GCC unroll 16
    for (int k = 0; k < kRows * Vectors; ++k)
      result[k / Vectors][k % Vectors] = sums[k / Vectors][k % Vectors];
  }

 private:
  /// Whether the positive weights that meet in each 16 bits add up to at most 128, and likewise the
  /// negative ones.
  static HWY_INLINE bool fitTogether(const uint8_t* first, const uint8_t* second) {
    using D = Dots<false>;
    const hn::ScalableTag<int8_t> bytes;
    const hn::ScalableTag<int16_t> halves;
    const auto sumOf = [&](auto a, auto b) {
      const Words ones = words(0x01010101);
      const Words sum = D::addQuads(words(0), ones, hn::BitCast(kInts, a));
      return hn::BitCast(halves, D::addQuads(sum, ones, hn::BitCast(kInts, b)));
    };
    auto most = hn::Zero(halves);
    for (int64_t at = 0; at < 4 * kLanes * Vectors; at += 4 * kLanes) {
      const auto a = hn::BitCast(bytes, loadWords(first + at));
      const auto b = hn::BitCast(bytes, loadWords(second + at));
      const auto positive = sumOf(hn::Max(a, hn::Zero(bytes)), hn::Max(b, hn::Zero(bytes)));
      most = hn::Max(most, hn::Max(positive, positive - sumOf(a, b)));
    }
    return hn::AllFalse(halves, most > hn::Set(halves, 128));
  }

  template <int Lines>
  static HWY_INLINE void add(const Line* lines, const uint8_t* const (&rows)[kRows],
                             Words (&sums)[kRows][Vectors]) {
    Words w[Lines][Vectors];
#pragma GCC unroll 8
    for (int k = 0; k < Lines * Vectors; ++k)
      w[k / Vectors][k % Vectors] = loadWords(lines[k / Vectors].w + 4 * kLanes * (k % Vectors));
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      const Words x = spreadWord(rows[i] + lines[0].at);
      const Words next = spreadWord(rows[i] + lines[Lines - 1].at);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        Words pairs = Dots<false>::addQuads(words(0), x, w[0][j]);
        if constexpr (Lines == 2) pairs = Dots<false>::addQuads(pairs, next, w[1][j]);
        sums[i][j] = SmallDots::addWidened(sums[i][j], pairs);
      }
    }
  }

  Line *twos_, *alone_, *end_;
};

}  // namespace regrad::kernels::HWY_NAMESPACE::vec
HWY_AFTER_NAMESPACE();
#endif

#endif
