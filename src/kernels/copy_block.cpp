#include "kernels/copy_block.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy_block.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <array>

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
void copyElements(const T* from, T* to, CopyBlock block) {
  for (int64_t row = 0; row < block.rows; ++row, from += block.fromRow, to += block.toRow) {
    for (int64_t column = 0; column < block.columns; ++column) {
      to[column * block.toColumn] = from[column * block.fromColumn];
    }
  }
}

/// Sets to[0, count) from vectorAt(i), for at least a vector. The last two may overlap.
template <class D, class VectorAt>
HWY_INLINE void storeRun(D d, hn::TFromD<D>* to, int64_t count, VectorAt vectorAt) {
  const int64_t lanes = hn::Lanes(d);
  for (int64_t i = 0; i + lanes < count; i += lanes) hn::StoreU(vectorAt(i), d, to + i);
  hn::StoreU(vectorAt(count - lanes), d, to + count - lanes);
}

/// For rows that are contiguous in the result, and contiguous or constant in the source.
template <class T>
void copyRuns(const T* from, T* to, CopyBlock block) {
  constexpr size_t kLongRunBytes = 512;  // repays a call of memcpy
  const hn::ScalableTag<T> d;
  if (block.columns < static_cast<int64_t>(hn::Lanes(d))) return copyElements(from, to, block);
  for (int64_t row = 0; row < block.rows; ++row, from += block.fromRow, to += block.toRow) {
    if (block.fromColumn == 0) {
      storeRun(d, to, block.columns, [d, value = *from](auto) { return hn::Set(d, value); });
    } else if (block.columns * sizeof(T) < kLongRunBytes) {
      storeRun(d, to, block.columns, [=](auto i) { return hn::LoadU(d, from + i); });
    } else {
      std::memcpy(to, from, block.columns * sizeof(T));
    }
  }
}

// The transposes move 32-bit elements, with fromRow = toColumn = 1.
using Word = uint32_t;
constexpr hn::ScalableTag<Word> kWords;
constexpr int64_t kLanes = hn::MaxLanes(kWords);

/// Copies what lies outside the block's first `rows` by `columns`.
void copyMargins(const Word* from, Word* to, CopyBlock block, int64_t rows, int64_t columns) {
  CopyBlock right = block;
  right.rows = rows;
  right.columns -= columns;
  if (right.columns > 0) copyElements(from + columns * block.fromColumn, to + columns, right);
  block.rows -= rows;
  if (block.rows > 0) copyElements(from + rows, to + rows * block.toRow, block);
}

/// Three planes become pixels of three channels.
void interleaveThree(const Word* from, Word* to, CopyBlock block) {
  const int64_t rows = block.rows / kLanes * kLanes;
  for (int64_t row = 0; row < rows; row += kLanes) {
    hn::StoreInterleaved3(
        hn::LoadU(kWords, from + row), hn::LoadU(kWords, from + block.fromColumn + row),
        hn::LoadU(kWords, from + 2 * block.fromColumn + row), kWords, to + 3 * row);
  }
  copyMargins(from, to, block, rows, 3);
}

/// Pixels of three channels become three planes.
void separateThree(const Word* from, Word* to, CopyBlock block) {
  const int64_t columns = block.columns / kLanes * kLanes;
  for (int64_t column = 0; column < columns; column += kLanes) {
    hn::Vec<decltype(kWords)> a, b, c;
    hn::LoadInterleaved3(kWords, from + 3 * column, a, b, c);
    hn::StoreU(a, kWords, to + column);
    hn::StoreU(b, kWords, to + block.toRow + column);
    hn::StoreU(c, kWords, to + 2 * block.toRow + column);
  }
  copyMargins(from, to, block, 3, columns);
}

/// 128-bit vectors are the widest that every target shuffles cheaply, and they outrun L2.
HWY_INLINE void transposeFourByFour(const Word* from, Word* to, const CopyBlock& block) {
#if HWY_TARGET == HWY_SCALAR
  copyElements(from, to, {4, 4, 1, block.fromColumn, block.toRow, 1});
#else
  const hn::Full128<Word> d;
  const auto c0 = hn::LoadU(d, from);
  const auto c1 = hn::LoadU(d, from + block.fromColumn);
  const auto c2 = hn::LoadU(d, from + 2 * block.fromColumn);
  const auto c3 = hn::LoadU(d, from + 3 * block.fromColumn);
  const auto evenTop = hn::InterleaveLower(d, c0, c2);
  const auto oddTop = hn::InterleaveLower(d, c1, c3);
  const auto evenBottom = hn::InterleaveUpper(d, c0, c2);
  const auto oddBottom = hn::InterleaveUpper(d, c1, c3);
  hn::StoreU(hn::InterleaveLower(d, evenTop, oddTop), d, to);
  hn::StoreU(hn::InterleaveUpper(d, evenTop, oddTop), d, to + block.toRow);
  hn::StoreU(hn::InterleaveLower(d, evenBottom, oddBottom), d, to + 2 * block.toRow);
  hn::StoreU(hn::InterleaveUpper(d, evenBottom, oddBottom), d, to + 3 * block.toRow);
#endif
}

void transpose(const Word* from, Word* to, CopyBlock block) {
  if (block.columns == 3 && block.toRow == 3) return interleaveThree(from, to, block);
  if (block.rows == 3 && block.fromColumn == 3) return separateThree(from, to, block);
  constexpr int64_t kLine = 16;  // a square of whole cache lines is finished before the next
  const int64_t rows = block.rows / 4 * 4;
  const int64_t columns = block.columns / 4 * 4;
  for (int64_t top = 0; top < rows; top += kLine) {
    for (int64_t left = 0; left < columns; left += kLine) {
      for (int64_t row = top; row < std::min(rows, top + kLine); row += 4) {
        for (int64_t column = left; column < std::min(columns, left + kLine); column += 4) {
          transposeFourByFour(from + column * block.fromColumn + row,
                              to + row * block.toRow + column, block);
        }
      }
    }
  }
  copyMargins(from, to, block, rows, columns);
}

template <class T, void Copy(const T*, T*, CopyBlock)>
void untyped(const void* from, void* to, CopyBlock block) {
  Copy(static_cast<const T*>(from), static_cast<T*>(to), block);
}

template <class T>
BlockCopier copierOf(const CopyBlock& block) {
  if (block.toColumn == 1) {
    if (block.fromColumn == 0 || block.fromColumn == 1) return untyped<T, copyRuns<T>>;
    if (block.fromRow == 1 && sizeof(T) == sizeof(Word)) return untyped<Word, transpose>;
  }
  return untyped<T, copyElements<T>>;
}

BlockCopier blockCopier(const CopyBlock& block, int64_t elementBytes) {
  switch (elementBytes) {
    case 1: return copierOf<uint8_t>(block);
    case 2: return copierOf<uint16_t>(block);
    case 4: return copierOf<uint32_t>(block);
    case 8: return copierOf<uint64_t>(block);
    case 16: return untyped<std::array<uint64_t, 2>, copyElements>;
    default: fail("cannot copy elements of {} bytes", elementBytes);
  }
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(blockCopier);

BlockCopier blockCopier(const CopyBlock& block, int64_t elementBytes) {
  return HWY_DYNAMIC_DISPATCH(blockCopier)(block, elementBytes);
}

}  // namespace regrad::kernels
#endif
