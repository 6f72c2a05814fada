#include "onnx/edit/transposed.hpp"

#include <cstring>

#include "base/dtype.hpp"

namespace regrad::onnx {

Tensor transposedMatrix(const Tensor& matrix) {
  const int64_t rows = matrix.shape()[0], columns = matrix.shape()[1];
  const size_t width = bytesOf(matrix.dtype());
  Tensor result(matrix.dtype(), {columns, rows});
  const auto* from = static_cast<const std::byte*>(matrix.data());
  auto* to = static_cast<std::byte*>(result.mutable_data());
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j)
      std::memcpy(to + (j * rows + i) * width, from + (i * columns + j) * width, width);
  }
  return result;
}

}  // namespace regrad::onnx
