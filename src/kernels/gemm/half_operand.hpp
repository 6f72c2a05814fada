#pragma once

#include "kernels/convert.hpp"
#include "kernels/gemm/product.hpp"

namespace regrad::kernels::gemm {

/// The right operand of a product, where it is kept in a 16-bit type. Each block is widened as it
/// is packed, so that no float32 copy of the whole is ever made.
class HalfOperand {
 public:
  /// With a `panelStride`, it lies in panels as `arrange` leaves them, and else as `product` says.
  HalfOperand(DType dtype, const Product& product, int64_t panelStride = 0);

  /// Writes a block as `packPanels` does, or `packPairedPanels` for a paired product.
  void pack(const void* b, Range terms, Range columns, float* to, int64_t panelStride) const;
  /// The memory of a block, to be fetched ahead. It is no matrix of floats to be read.
  Matrix<float> memoryOf(const void* b, Range terms, Range columns) const;

  /// Copies some columns, from the start of a panel on, into their panels of 16-bit elements.
  void arrange(const void* b, Range columns, void* panels, int64_t panelStride) const;

 private:
  void widenPanels(const uint16_t* b, Range terms, Range columns, float* to,
                   int64_t panelStride) const;

  Codec codec_;
  Strides strides_;
  int64_t terms_;
  int64_t panelStride_;
  int64_t width_;
  bool paired_;
};

}  // namespace regrad::kernels::gemm
