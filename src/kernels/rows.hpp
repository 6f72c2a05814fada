#pragma once

#include <cstdint>

#include "base/dtype.hpp"
#include "base/kernel.hpp"

// Functions of each row of a dense matrix. An output of the matrix's shape may be the same
// memory as any input of that shape.

namespace regrad::kernels {

struct Rows {
  int64_t count;
  int64_t length;
  DType dtype = DType::float32;  ///< or float64
};

/// (x) -> y. A row that holds NaN or +inf, or only -inf, gives NaN.
Kernel softmax(Rows rows);
/// (dy, y) -> y (dy - sum(dy y))
Kernel softmaxGrad(Rows rows);
/// (x) -> (x - max x) - log(sum(exp(x - max x)))
Kernel logSoftmax(Rows rows);

/// (x, int64 labels) -> -logSoftmax(x)[label] for each row. Labels are in range.
Kernel crossEntropy(Rows rows);
/// (dloss for each row, x, labels) -> dloss (softmax(x) - oneHot(label))
Kernel crossEntropyGrad(Rows rows);

/// (x) -> d / sqrt(mean(d d) + epsilon), where d is x - mean(x) if `centre`, and else x.
Kernel normalize(Rows rows, double epsilon, bool centre);
/// (dy, x) -> dx of `normalize`
Kernel normalizeGrad(Rows rows, double epsilon, bool centre);

}  // namespace regrad::kernels
