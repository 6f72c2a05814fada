#include "kernels/byte_matmul.hpp"

#include <cstdlib>
#include <cstring>
#include <numeric>

#include "base/memory.hpp"
#include "kernels/instruction_set.hpp"
#include "kernels/tasks.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

// One instruction multiplies four unsigned bytes by four signed ones and adds them to an int32.
// Flipping the top bit of an operand of the other kind shifts it, and its zero, by 128. Then
//   sum((a - aZero) (b - bZero)) = sum(a b) - aZero sum(b) - bZero (sum(a) - k aZero).
// Highway 1.0 lacks the instruction, so this file uses intrinsics.

namespace regrad::kernels {
namespace {

constexpr int64_t kColumns = 64;   // four vectors
constexpr int64_t kRows = 6;       // with 24 sums, four vectors of b and one of a in registers
constexpr int64_t kTaskRows = 96;  // share a panel of b while it is in cache

/// A panel of b is [depth / 4, kColumns, 4] signed bytes, and then the int32 sum of each column.
/// A row of a is `depth` unsigned bytes, and then their int32 sum. Both are padded with zeros.
struct Layout : ByteMatmulShape {
  explicit Layout(const ByteMatmulShape& shape) : ByteMatmulShape(shape), depth(roundUp(k, 4)) {}

  int64_t panels() const { return ceilDiv(n, kColumns); }
  int64_t panelBytes() const { return (depth + 4) * kColumns; }
  int64_t rowBytes() const { return depth + 4; }
  uint8_t aFlip() const { return aIsSigned ? 0x80 : 0; }
  uint8_t bFlip() const { return bIsSigned ? 0 : 0x80; }

  int64_t depth;
};

/// Some rows of c, in the columns of one panel.
struct Block {
  const uint8_t* a;
  const uint8_t* panel;
  int32_t* c;
  int64_t columns;
  int32_t aZero;
  std::array<int32_t, kColumns> bZeros;
};

void packPanel(const Layout& s, const uint8_t* b, int64_t columns, uint8_t* panel) {
  std::array<int32_t, kColumns> sums{};
  std::memset(panel, 0, s.panelBytes());
  for (int64_t i = 0; i < s.k; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      const uint8_t code = b[i * s.n + j] ^ s.bFlip();
      panel[(i / 4 * kColumns + j) * 4 + i % 4] = code;
      sums[j] += static_cast<int8_t>(code);
    }
  }
  std::memcpy(panel + s.depth * kColumns, sums.data(), sizeof sums);
}

#ifdef __x86_64__

[[gnu::target("avx512f,avx512bw,avx512vnni")]] void packRow(const Layout& s, const uint8_t* a,
                                                            uint8_t* row) {
  std::memset(row + s.depth - 4, 0, 4);
  __m512i sums = _mm512_setzero_si512();
  for (int64_t i = 0; i < s.k; i += 64) {
    const __mmask64 inside = ~uint64_t{0} >> std::max<int64_t>(i + 64 - s.k, 0);
    const __m512i flips = _mm512_maskz_set1_epi8(inside, static_cast<char>(s.aFlip()));
    const __m512i codes = _mm512_maskz_loadu_epi8(inside, a + i) ^ flips;
    _mm512_mask_storeu_epi8(row + i, inside, codes);
    sums = _mm512_dpbusd_epi32(sums, codes, _mm512_set1_epi8(1));
  }
  std::array<uint32_t, 16> lanes;
  _mm512_storeu_si512(lanes.data(), sums);
  const uint32_t sum = std::accumulate(lanes.begin(), lanes.end(), 0U);
  std::memcpy(row + s.depth, &sum, 4);
}

uint32_t wordAt(const uint8_t* bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, 4);
  return word;
}

template <int Rows>
[[gnu::target("avx512f,avx512bw,avx512vnni")]] void multiply(const Layout& s, const Block& block) {
  // g++ keeps these in registers only in the type that the instruction has.
  using Words = int32_t __attribute__((vector_size(64)));
  const int64_t rowBytes = s.rowBytes();
  Words sums[Rows][4] = {};
  const uint8_t* b = block.panel;
  for (const uint8_t *a = block.a, *end = a + s.depth; a < end; a += 4, b += 4 * kColumns) {
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const __m512i four = _mm512_set1_epi32(static_cast<int>(wordAt(a + i * rowBytes)));
#pragma GCC unroll 4
      for (int64_t j = 0; j < 4; ++j) {
        sums[i][j] =
            Words(_mm512_dpbusd_epi32(__m512i(sums[i][j]), four, _mm512_load_si512(b + 64 * j)));
      }
    }
  }
  const uint64_t inside = ~uint64_t{0} >> (kColumns - block.columns);
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
    const auto rowTerm =
        static_cast<int32_t>(wordAt(block.a + i * rowBytes + s.depth) - s.k * block.aZero);
#pragma GCC unroll 4
    for (int64_t j = 0; j < 4; ++j) {
      const __m512i offset = _mm512_add_epi32(
          _mm512_mullo_epi32(_mm512_load_si512(b + 64 * j), _mm512_set1_epi32(block.aZero)),
          _mm512_mullo_epi32(_mm512_loadu_si512(&block.bZeros[16 * j]),
                             _mm512_set1_epi32(rowTerm)));
      _mm512_mask_storeu_epi32(block.c + i * s.n + 16 * j, static_cast<__mmask16>(inside >> 16 * j),
                               _mm512_sub_epi32(__m512i(sums[i][j]), offset));
    }
  }
}

void multiplyRows(const Layout& s, const Block& block, int64_t rows) {
  constexpr std::array kByRows = {multiply<1>, multiply<2>, multiply<3>,
                                  multiply<4>, multiply<5>, multiply<kRows>};
  kByRows[rows - 1](s, block);
}

#else

void packRow(const Layout& /*s*/, const uint8_t* /*a*/, uint8_t* /*row*/) { std::abort(); }
void multiplyRows(const Layout& /*s*/, const Block& /*block*/, int64_t /*rows*/) { std::abort(); }

#endif

void run(const Layout& s, const Call& call) {
  auto* a = reinterpret_cast<uint8_t*>(call.scratch);
  forRanges(call.pool, s.m, s.k / 4, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      packRow(s, call.in<uint8_t>(0) + i * s.k, a + i * s.rowBytes());
  });
  call.pool.run(ceilDiv(s.m, kTaskRows) * s.panels(), [&](int64_t task, int) {
    const int64_t column = task % s.panels() * kColumns;
    Block block{.panel = call.in<uint8_t>(1) + task % s.panels() * s.panelBytes(),
                .columns = std::min(kColumns, s.n - column),
                .aZero = call.in<uint8_t>(2)[0] ^ s.aFlip()};
    for (int64_t j = 0; j < block.columns; ++j) {
      block.bZeros[j] =
          (call.in<uint8_t>(3)[s.zeroPerColumn ? column + j : 0] ^ s.bFlip() ^ 0x80) - 128;
    }
    const int64_t first = task / s.panels() * kTaskRows;
    const int64_t end = std::min(first + kTaskRows, s.m);
    for (int64_t row = first; row < end; row += kRows) {
      block.a = a + row * s.rowBytes();
      block.c = call.out<int32_t>(0) + row * s.n + column;
      multiplyRows(s, block, std::min(kRows, end - row));
    }
  });
}

}  // namespace

bool hasByteMatmul() {
#ifdef __x86_64__
  return mayUseAvx512() && __builtin_cpu_supports("avx512vnni") &&
         __builtin_cpu_supports("avx512bw");
#else
  return false;
#endif
}

Prepacked prepackedByteMatmul(const ByteMatmulShape& shape) {
  const Layout s(shape);
  const auto pack = [s](const Call& call) {
    call.pool.run(s.panels(), [&](int64_t panel, int) {
      packPanel(s, call.in<uint8_t>(0) + panel * kColumns,
                std::min(kColumns, s.n - panel * kColumns),
                call.out<uint8_t>(0) + panel * s.panelBytes());
    });
  };
  return {
      .pack = {pack},
      .packedBytes = static_cast<size_t>(s.panels() * s.panelBytes()),
      .format = "bytes " + toString({s.k, s.n, s.bFlip()}),
      .kernel = {[s](const Call& call) { run(s, call); }, static_cast<size_t>(s.m * s.rowBytes())}};
}

Kernel byteMatmul(const ByteMatmulShape& shape) {
  const Prepacked parts = prepackedByteMatmul(shape);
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
