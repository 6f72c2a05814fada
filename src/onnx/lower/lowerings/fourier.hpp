#pragma once

#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {

/// Two floating tensors of one shape.
struct Complex {
  Value real;
  Value imaginary;  ///< absent where it is zero
};

/// y[k] = sum over j of x[j] exp(sign 2 pi i j k / length), along the last axis, for k < `bins`.
/// `x` is cut or padded with zeros to `length`.
Complex fourier(const Complex& x, int64_t length, int64_t bins, int sign);

}  // namespace regrad::onnx
