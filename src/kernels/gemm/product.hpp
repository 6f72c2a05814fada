#pragma once

#include <vector>

#include "kernels/gemm/microkernel.hpp"
#include "kernels/matmul.hpp"

// The form in which a matmul is computed: which way round, and with which axes merged.

namespace regrad::kernels::gemm {

struct BatchAxis {
  int64_t size;
  int64_t a, b, c;  ///< strides
};

/// A product whose c has adjacent columns.
struct Product {
  std::vector<BatchAxis> batch;
  int64_t m, n, k;
  Strides a, b, c;
  bool swapped = false;  ///< stands for the transpose, so that `a` is input 1 and `b` input 0
  bool paired = false;   ///< is computed in bfloat16 (see pairs.hpp)
  bool accumulates = false;
  int64_t narrowColumns = kNarrowColumns;

  /// The elements that hold so many terms, as the micro-kernel reads them.
  int64_t elementsOf(int64_t terms) const { return paired ? ceilDiv(terms, 2) : terms; }

  int64_t count() const {
    int64_t count = 1;
    for (const BatchAxis& axis : batch) count *= axis.size;
    return count;
  }

  /// Where one matrix of the batch starts in each operand.
  BatchAxis offsetsOf(int64_t matrix) const {
    BatchAxis offsets{};
    for (auto axis = batch.rbegin(); axis != batch.rend(); matrix /= axis->size, ++axis) {
      const int64_t index = matrix % axis->size;
      offsets.a += index * axis->a;
      offsets.b += index * axis->b;
      offsets.c += index * axis->c;
    }
    return offsets;
  }
};

Product canonical(const MatmulShape& shape);
Product transposed(Product p);

/// Whether vectors lie along the sum, and not along the rows of c.
bool isNarrow(const Product& p);
/// Whether the rows of c are too short to fill a vector, while the columns of a would.
bool prefersTranspose(const Product& p);

}  // namespace regrad::kernels::gemm
