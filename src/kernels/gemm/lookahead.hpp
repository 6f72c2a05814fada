#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "base/ints.hpp"
#include "kernels/gemm/matrix.hpp"

namespace regrad::kernels::gemm {

/// The elements in a cache line.
template <class T>
constexpr int64_t kLine = 64 / sizeof(T);

// Unless it is inlined first, g++ takes a call of this for one without effect, and drops it.
[[gnu::always_inline]] inline void fetchIntoL2(const void* line) { __builtin_prefetch(line, 0, 2); }

/// Memory that a task will soon copy, transform or write. The micro-kernel asks for a few of its
/// cache lines with each tile, so that they arrive while the multiply-adds keep the core busy.
class Lookahead {
 public:
  /// For one tile. More would take longer to arrive than the tile does to compute.
  static constexpr int64_t kMostLines = 32;

  /// Paces the requests to last for so many tiles.
  explicit Lookahead(int64_t tiles) : tiles_(std::max<int64_t>(tiles, 1)) {}

  template <class T>
  void add(const T* data, int64_t count) {
    add(Matrix<T>{data, 1, count, {count, 1}});
  }

  template <class T>
  void add(Matrix<T> matrix) {
    if (count_ == kMostAreas || matrix.rows <= 0 || matrix.columns <= 0) return;
    if (matrix.strides.column != 1) matrix = matrix.transposed();
    constexpr int64_t kBytes = sizeof(T);
    Area area{reinterpret_cast<const std::byte*>(matrix.data), matrix.rows, matrix.columns * kBytes,
              matrix.strides.row * kBytes};
    if (area.stride == area.length) area = {area.data, 1, area.runs * area.length, 0};
    areas_[count_++] = area;
    lines_ += area.runs * ceilDiv(area.length, kLineBytes);
    linesEach_ = std::min(ceilDiv(lines_, tiles_), kMostLines);
  }

  /// Lists the next few lines from `lines` on, and returns the end of the list.
  const void** take(const void** lines) {
    for (int64_t left = linesEach_; left > 0 && current_ < count_;) {
      const Area& area = areas_[current_];
      const std::byte* next = area.data + run_ * area.stride + at_;
      const int64_t count = std::min(left, ceilDiv(area.length - at_, kLineBytes));
      for (const void** end = lines + count; lines != end; next += kLineBytes) *lines++ = next;
      left -= count;
      at_ += count * kLineBytes;
      if (at_ < area.length) break;
      at_ = 0;
      if (++run_ == area.runs) {
        run_ = 0;
        ++current_;
      }
    }
    return lines;
  }

  /// Asks for them at once.
  void fetch() {
    const void* lines[kMostLines];
    for (const void **line = lines, **end = take(lines); line != end; ++line) fetchIntoL2(*line);
  }

 private:
  static constexpr int64_t kLineBytes = kLine<std::byte>;
  static constexpr int kMostAreas = 12;  ///< any more are not fetched

  struct Area {
    const std::byte* data;
    int64_t runs, length, stride;  ///< in bytes
  };

  int64_t tiles_;
  std::array<Area, kMostAreas> areas_;
  int count_ = 0;
  int64_t lines_ = 0;
  int64_t linesEach_ = 0;
  // The next line.
  int current_ = 0;
  int64_t run_ = 0;
  int64_t at_ = 0;
};

}  // namespace regrad::kernels::gemm
