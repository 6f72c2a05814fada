#pragma once

#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {

using AttributeList = std::vector<AttributeProto>;

/// Those of these attributes that `node` has, beside `more`.
AttributeList kept(const OnnxNode& node, std::initializer_list<std::string_view> names,
                   AttributeList more = {});

/// Lowers another op, `op`, of `inputs`. An op that is a standard one with more around it is built
/// on this.
Values lowerStandard(const OnnxNode& node, const std::string& op, const Values& inputs,
                     AttributeList attributes, size_t outputs = 1, int64_t opset = 21);

/// The first output of that, with the attributes `names` of `node`.
inline Value lowerAs(const OnnxNode& node, const std::string& op, const Values& inputs,
                     std::initializer_list<std::string_view> names = {}, int64_t opset = 21) {
  return lowerStandard(node, op, inputs, kept(node, names), 1, opset)[0];
}

inline Value convLike(const OnnxNode& node, const Values& inputs) {
  return lowerAs(node, "Conv", inputs,
                 {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"});
}

}  // namespace regrad::onnx
