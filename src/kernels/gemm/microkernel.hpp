#pragma once

#include <cstdint>

#include "kernels/epilogue.hpp"
#include "kernels/gemm/lookahead.hpp"

// The innermost loops of every contraction. They read the left operand in place through tables of
// offsets, so the same loops serve a matrix, its transpose, and the patches of a convolution.

namespace regrad::kernels::gemm {

/// The part of a product that the registers of the chosen instruction set hold.
struct TileShape {
  int64_t rows;
  int64_t columns;  ///< a whole number of vectors, and the width of a panel
  int64_t lanes;

  int64_t countIn(int64_t m, int64_t n) const { return ceilDiv(m, rows) * ceilDiv(n, columns); }
};
template <class T>
TileShape tileShape();

/// Rows of adjacent elements, which start at even intervals or where a table says.
template <class T>
struct Rows {
  T* data;
  int64_t stride = 0;
  const int64_t* offsets = nullptr;

  T* operator[](int64_t row) const { return data + (offsets ? offsets[row] : row * stride); }
};

/// A matrix cut into panels of TileShape::columns. Row p of panel q starts at
/// data + p * rowStride + q * panelStride. Its last vector is read whole.
template <class T>
struct Panels {
  const T* data;
  int64_t rowStride;
  int64_t panelStride;
};

/// What an element of both operands holds: a number, or in a float32 two bfloat16 (see pairs.hpp).
enum class Terms { floats, pairs };

/// c[i][j] = sum over p < depth of a[i][steps[p]] b(p, j), summed from p = 0 upwards. The bits of
/// an element therefore do not depend on how rows and columns are cut into blocks.
template <class T>
struct Block {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Rows<const T> a;
  const int64_t* steps;
  Panels<T> b;
  Rows<T> c;
  bool accumulate = false;  ///< adds the sum to c
  Lookahead* ahead = nullptr;
  // For `multiply` alone.
  const Ending<T>* ending = nullptr;
  Terms terms = Terms::floats;
};

template <class T>
void multiply(const Block<T>& block);

/// Each column has a left operand of its own, a[i][steps[p] + j], as in a depthwise convolution.
/// `b` is one panel of any width, and is not read past its last column.
template <class T>
void multiplyByColumn(const Block<T>& block);

/// The most columns that `multiplyNarrow` takes. In float32 it beats `multiply` up to there.
constexpr int64_t kNarrowColumns = 4;

/// For too few columns to fill a vector, so that vectors lie along the sum instead. Each step
/// starts `run` adjacent terms of a[i]. Each column of `b` is a panel of adjacent terms.
template <class T>
void multiplyNarrow(const Block<T>& block, int64_t run);

}  // namespace regrad::kernels::gemm
