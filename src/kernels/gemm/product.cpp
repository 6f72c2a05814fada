#include "kernels/gemm/product.hpp"

#include <utility>

namespace regrad::kernels::gemm {
namespace {

/// Matrices that share b, and follow each other in a and c, are one taller matrix.
void stackRows(Product& p) {
  for (; !p.batch.empty() && p.batch.back().b == 0; p.batch.pop_back()) {
    const BatchAxis& axis = p.batch.back();
    if (p.m == 1) {
      if (p.a.column != 1 || p.c.column != 1) return;
      p.a.row = axis.a;
      p.c.row = axis.c;
    }
    if (axis.a != p.m * p.a.row || axis.c != p.m * p.c.row) return;
    p.m *= axis.size;
  }
}

}  // namespace

Product canonical(const MatmulShape& shape) {
  const size_t rank = shape.batch.size();
  const auto last = [&](const Ints& strides) { return Strides{strides[rank], strides[rank + 1]}; };
  Product p{{}, shape.m, shape.n, shape.k};
  p.paired = shape.bfloat16;
  p.accumulates = shape.accumulates;
  if (shape.bType == DType::float64) p.narrowColumns = 3;  // four fill a vector of AVX2
  p.a = last(shape.aStrides);
  p.b = last(shape.bStrides);
  p.c = last(shape.cStrides);
  if (p.k == 1) p.a.column = p.b.row = 1;
  for (size_t i = 0; i < rank; ++i) {
    if (shape.batch[i] == 1) continue;
    p.batch.push_back({shape.batch[i], shape.aStrides[i], shape.bStrides[i], shape.cStrides[i]});
  }

  const bool addsColumns = p.m > 1 && p.c.row == 1 && p.a.row == 1;
  if (p.n == 1 ? addsColumns : p.c.column != 1) p = transposed(p);
  stackRows(p);
  // A row times a column-major b is a list of dot products. Without a batch it keeps the order of
  // summation of a prepacked b, which products of every height share.
  if (p.m == 1 && !p.batch.empty() && isNarrow(transposed(p))) p = transposed(p);
  return p;
}

Product transposed(Product p) {
  for (BatchAxis& axis : p.batch) std::swap(axis.a, axis.b);
  std::swap(p.m, p.n);
  p.a = std::exchange(p.b, p.a.transposed()).transposed();
  p.c = p.c.transposed();
  p.swapped = !p.swapped;
  return p;
}

bool isNarrow(const Product& p) {
  return !p.paired && p.n <= p.narrowColumns && p.a.column == 1 && p.k >= 16;
}

bool prefersTranspose(const Product& p) {
  return !p.accumulates && p.batch.empty() && p.n <= p.narrowColumns && p.m >= kLine<float> &&
         p.a.column != 1;
}

}  // namespace regrad::kernels::gemm
