#include "kernels/gemm/half_operand.hpp"

#include <algorithm>
#include <array>

#include "kernels/gemm/microkernel.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/pairs.hpp"

namespace regrad::kernels::gemm {

HalfOperand::HalfOperand(DType dtype, const Product& product, int64_t panelStride)
    : codec_(codecOf(dtype)),
      strides_(product.b),
      terms_(product.k),
      panelStride_(panelStride),
      width_(tileShape<float>().columns),
      paired_(product.paired) {}

void HalfOperand::pack(const void* b, Range terms, Range columns, float* to,
                       int64_t panelStride) const {
  const auto* elements = static_cast<const uint16_t*>(b);
  if (panelStride_ > 0) return widenPanels(elements, terms, columns, to, panelStride);
  // A piece is widened into L1 and packed from there. It has whole panels, and whole pairs of
  // terms.
  constexpr int64_t kPiece = 4096, kRows = 8;
  std::array<float, kPiece> wide;
  const bool byRows = strides_.column == 1;
  const int64_t down = byRows ? kRows : kPiece / width_ / kRows * kRows;
  const int64_t across = byRows ? kPiece / kRows / width_ * width_ : width_;
  for (int64_t j = 0; j < columns.size; j += across) {
    for (int64_t i = 0; i < terms.size; i += down) {
      const int64_t height = std::min(down, terms.size - i);
      const int64_t breadth = std::min(across, columns.size - j);
      const uint16_t* corner = elements + strides_(terms.begin + i, columns.begin + j);
      const int64_t runs = byRows ? height : breadth, length = byRows ? breadth : height;
      for (int64_t run = 0; run < runs; ++run) {
        codec_.load(corner + run * (byRows ? strides_.row : strides_.column),
                    byRows ? 1 : strides_.row, wide.data() + run * length, length);
      }
      const Matrix<float> piece{wide.data(), height, breadth,
                                byRows ? Strides{length, 1} : Strides{1, length}};
      float* panels = to + j / width_ * panelStride + (paired_ ? i / 2 : i) * width_;
      (paired_ ? packPairedPanels : packPanels<float>)(piece, panels, panelStride);
    }
  }
}

void HalfOperand::widenPanels(const uint16_t* b, Range terms, Range columns, float* to,
                              int64_t panelStride) const {
  for (int64_t j = columns.begin; j < columns.end(); j += width_, to += panelStride) {
    codec_.load(b + j / width_ * panelStride_ + terms.begin * width_, 1, to, terms.size * width_);
  }
}

Matrix<float> HalfOperand::memoryOf(const void* b, Range terms, Range columns) const {
  const auto runs = [&](int64_t first, int64_t count, int64_t length, int64_t stride) {
    const void* start = static_cast<const uint16_t*>(b) + first;
    return Matrix<float>{static_cast<const float*>(start), count, length / 2, {stride / 2, 1}};
  };
  if (panelStride_ > 0) {
    return runs(columns.begin / width_ * panelStride_ + terms.begin * width_,
                ceilDiv(columns.size, width_), terms.size * width_, panelStride_);
  }
  const int64_t first = strides_(terms.begin, columns.begin);
  return strides_.column == 1 ? runs(first, terms.size, columns.size, strides_.row)
                              : runs(first, columns.size, terms.size, strides_.column);
}

void HalfOperand::arrange(const void* b, Range columns, void* panels, int64_t panelStride) const {
  for (int64_t j = columns.begin; j < columns.end(); j += width_) {
    const int64_t breadth = std::min(width_, columns.end() - j);
    uint16_t* to = static_cast<uint16_t*>(panels) + j / width_ * panelStride;
    for (int64_t i = 0; i < terms_; ++i, to += width_) {
      const uint16_t* from = static_cast<const uint16_t*>(b) + strides_(i, j);
      for (int64_t l = 0; l < breadth; ++l) to[l] = from[l * strides_.column];
      std::fill(to + breadth, to + width_, uint16_t{0});
    }
  }
}

}  // namespace regrad::kernels::gemm
