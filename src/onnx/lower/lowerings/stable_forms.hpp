#pragma once

#include "onnx/lower/lowerings/common.hpp"

// Exporters spell out what ONNX has no op for, in steps that overflow or divide by zero where the
// whole function and its slope are finite. These look at how their operand was made.

namespace regrad::onnx {

/// log(x), also of a sigmoid, a softmax or a sum of exponentials that float32 cannot hold.
Value stableLog(Value x);
/// softmax(x). Where that makes the weights of attention, a query whose mask hides all keys gets
/// zeros, as in PyTorch's scaled_dot_product_attention and in ONNX's Attention.
Value stableSoftmax(Value x, int64_t axis);
/// atan(x), also of a quotient whose divisor is 0. That of 0 / 0 is 0, as the phase of a silent
/// frequency is in atan2.
Value stableAtan(Value x);

/// Whether `result`, the lowering of `node`, may be finite where that node's own result is not.
bool hasStableForm(const NodeProto& node, Value result);

}  // namespace regrad::onnx
