#pragma once

#include <memory>

#include "onnx/edit/adapters.hpp"

namespace regrad::onnx {

/// The model with MatMulNBits in place of each MatMul and Gemm by a weight that this makes smaller.
std::shared_ptr<const File> quantized(const File& file, int64_t bits, int64_t block,
                                      int64_t accuracyLevel);

/// Gives `tensors` new codes, scales and zero points for a weight, with the change in them; it may
/// hold trained scales already. False unless MatMulNBits alone reads those, with columns in order.
bool requantize(const File& file, const std::string& weight, const WeightChange& change,
                Tensors& tensors);

}  // namespace regrad::onnx
