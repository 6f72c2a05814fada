#pragma once

#include "onnx/lower/lowerings/common.hpp"
#include "ops/integer_products.hpp"
#include "ops/quantized.hpp"

// The passage between real numbers and codes, and exact products of codes.

namespace regrad::onnx {

/// saturate(round(steps) + zero) as codes of `dtype`. The gradient passes straight through the
/// rounding, and is 0 where the code saturates, as in PyTorch's fake quantisation.
Value toCodes(Value steps, Value zero, DType dtype, bool saturate = true);

struct DynamicCodes : Codes {
  Value scale;
};
/// uint8 codes that span the range of `x`, and 0.
DynamicCodes quantizeByRange(Value x);

/// A scale or zero of the left operand of a product, or of the right: one number, or one for each
/// row on the left and each column on the right. An absent one stays absent.
Value perRow(Value parameter, Value matrix);
Value perColumn(Value parameter, Value matrix);

/// integerMatmul in float32, rounded once. It takes 8-bit floats too.
Value realMatmul(const Codes& a, const Codes& b);

/// A scale or zero for each slice or block of `x` along `axis`, stretched to broadcast to `x`.
Value spread(std::string_view what, Value parameter, Value x, int64_t axis, int64_t blockSize);

}  // namespace regrad::onnx
