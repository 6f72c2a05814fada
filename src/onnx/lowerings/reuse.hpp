#pragma once

#include "onnx/lowerings/common.hpp"

namespace regrad::onnx {

/// Lowers the standard op `op` of `inputs`, with those attributes of `node` that are `kept`. An op
/// that is a standard one with more around it is built on this.
Value lowerAs(const OnnxNode& node, const std::string& op, const Values& inputs,
              std::initializer_list<std::string_view> kept = {}, int64_t opset = 21);

inline Value convLike(const OnnxNode& node, const Values& inputs) {
  return lowerAs(node, "Conv", inputs,
                 {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"});
}

}  // namespace regrad::onnx
