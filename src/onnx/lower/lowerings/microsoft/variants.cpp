#include "onnx/format/compose.hpp"
#include "onnx/lower/lowerings/elements.hpp"
#include "onnx/lower/lowerings/reuse.hpp"

// Standard ops under another name, from before ONNX had them, or in another layout.

namespace regrad::onnx {
namespace {

Value sameAsStandard(const OnnxNode& node) {
  return lowerStandard(node, node.proto().op, node.inputs(), node.proto().attributes)[0];
}

Value gatherNd(const OnnxNode& node) {
  return lowerAs(node, "GatherND", {node.input(0), cast(node.input(1), DType::int64)});
}

Value padOp(const OnnxNode& node) {
  return lowerAs(node, "Pad", {node.input(0), flattened(node.input(1)), node.input(2)}, {"mode"});
}

Value range(const OnnxNode& node) {
  const Value step = node.input(2) ? node.input(2) : node.graph().scalar(1, node.input(0).dtype());
  return lowerAs(node, "Range", {node.input(0), node.input(1), step});
}

Value expandDims(const OnnxNode& node) {
  return unsqueeze(node.input(0), intsOf(node.scalarInput(1)));
}

Values unique(const OnnxNode& node) {
  const Values results =
      lowerStandard(node, "Unique", node.inputs(), {attributeOf("sorted", int64_t{0})}, 4);
  return {results[0], results[2], results[3]};
}

Value convTransposeWithPads(const OnnxNode& node) {
  AttributeList attributes = node.proto().attributes;
  if (node.input(2)) attributes.push_back(attributeOf("pads", sizesOf(*node.list("pads", 2))));
  return lowerStandard(node, "ConvTranspose", {node.input(0), node.input(1), node.input(3)},
                       attributes)[0];
}

Value nhwcMaxPool(const OnnxNode& node) {
  return channelsLast(
      lowerStandard(node, "MaxPool", {channelsFirst(node.input(0))}, node.proto().attributes)[0]);
}

Value nhwcConv(const OnnxNode& node) {
  return channelsLast(
      convLike(node, {channelsFirst(node.input(0)), channelsFirst(node.input(1)), node.input(2)}));
}

Value qLinearConv(const OnnxNode& node) {
  const bool isLast = node.flag("channels_last");
  Values inputs = node.inputs();
  if (isLast) inputs[0] = channelsFirst(inputs[0]);
  const Value y = lowerAs(node, "QLinearConv", inputs,
                          {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"});
  return isLast ? channelsLast(y) : y;
}

Value matMulInteger16(const OnnxNode& node) {
  return matmul(cast(node.input(0), DType::int32), cast(node.input(1), DType::int32));
}

Value copy(const OnnxNode& node) { return node.input(0); }

constexpr Op kOps[] = {
    {"com.microsoft.GridSample", 1, sameAsStandard, "T T | T: floats",
     "align_corners:int mode:string padding_mode:string"},
    {"com.microsoft.Trilu", 1, sameAsStandard, "T int64? | T: all bf16", "upper:int"},
    {"com.microsoft.GatherND", 1, gatherNd, "T index | T: all string bf16"},
    {"com.microsoft.Pad", 1, padOp, "T int64 T? | T: floats", "mode:string"},
    {"com.microsoft.Range", 1, range, "T T T? | T: float32 float64 int16 index"},
    {"com.microsoft.ExpandDims", 1, expandDims, "T int32 | T: all string bf16"},
    {"com.microsoft.Unique", 1, unique, "T -> 3 | T: all string"},
    {"com.microsoft.ConvTransposeWithDynamicPads", 1, convTransposeWithPads,
     "T T int64? T? | T: floats",
     "auto_pad:string dilations:ints group:int kernel_shape:ints strides:ints output_padding:ints"},
    {"com.microsoft.NhwcMaxPool", 1, nhwcMaxPool, "T | T: int8 uint8",
     "auto_pad:string kernel_shape:ints! pads:ints strides:ints ceil_mode:int dilations:ints"},
    {"com.microsoft.NhwcConv", 1, nhwcConv, "T T T? | T: floats",
     "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints"},
    {"com.microsoft.QLinearConv", 1, qLinearConv,
     "X float32 X W float32 W float32 Y int32? | X: int8 uint8 | W: int8 uint8 | Y: int8 uint8",
     "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints "
     "channels_last:int"},
    {"com.microsoft.MatMulInteger16", 1, matMulInteger16, "int16 int16"},
    {"MemcpyFromHost", 1, copy, "any"},
    {"MemcpyToHost", 1, copy, "any"},
};

}  // namespace

OpTable microsoftVariantOps() { return kOps; }

}  // namespace regrad::onnx
