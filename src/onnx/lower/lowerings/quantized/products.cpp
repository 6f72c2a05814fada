#include "onnx/lower/lowerings/quantized/codes.hpp"
#include "onnx/lower/lowerings/reuse.hpp"
#include "onnx/lower/lowerings/windows.hpp"

namespace regrad::onnx {
namespace {

Value integerConv(const OnnxNode& node, const Codes& x, const Codes& w) {
  const Value rough = convLike(node, {x.centred(), w.centred()});
  const auto spatial = [](Value v) { return subShape(v.shape(), 2, v.rank()); };
  const Sliding window = slidingOver(node, spatial(x.values), spatial(w.values));
  const Value exact =
      byteConv({channelsLast(x.values), x.zero}, w, window, node.integer("group", 1), DType::int32);
  return straightThrough(channelsFirst(exact), rough);
}

/// One number, or one for each position on `axis` of `like`.
Value perSlice(Value parameter, Value like, int64_t axis) {
  if (!parameter) return parameter;
  if (countOf(parameter.shape()) == 1) return reshape(parameter, {});
  return spread("a scale or zero point", parameter, like, axis, 0);
}

Value perLine(Value parameter, Value matrix, int64_t axis, int64_t across) {
  if (!parameter || parameter.rank() < 2 || countOf(parameter.shape()) == 1) {
    return perSlice(parameter, matrix, std::max<int64_t>(matrix.rank() + axis, 0));
  }
  requireRank("an operand with a matrix of scales or zero points", matrix, 2);
  Shape shape = matrix.shape();
  shape[matrix.rank() + across] = 1;
  requireBroadcastsTo("a scale or zero point", parameter, shape);
  return parameter;
}

Value matMulInteger(const OnnxNode& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  return integerMatmul({a, perRow(node.input(2), a)}, {b, perColumn(node.input(3), b)});
}

Value qLinearMatMul(const OnnxNode& node) {
  const Value a = node.input(0);
  const Value b = node.input(3);
  const Value y = realMatmul({a, perRow(node.input(2), a)}, {b, perColumn(node.input(5), b)});
  const Value scale = widened(perRow(node.input(1), a)) * widened(perColumn(node.input(4), b)) /
                      widened(perRow(node.input(6), y));
  return toCodes(y * scale, perRow(node.input(7), y), node.input(7).dtype());
}

Value convInteger(const OnnxNode& node) {
  const Value w = node.input(1);
  requireRank("the weights", w, 3);
  return integerConv(node, {node.input(0), node.scalarInput(2)},
                     {w, perSlice(node.input(3), w, 0)});
}

Value qLinearConv(const OnnxNode& node) {
  const Value w = node.input(3);
  requireRank("the weights", w, 3);
  Value sums =
      integerConv(node, {node.input(0), node.scalarInput(2)}, {w, perSlice(node.input(5), w, 0)});
  if (node.input(8)) {
    const Value bias = spread("the bias", node.input(8), sums, 1, 0);
    sums = straightThrough(sums + bias, realCodes(sums, DType::float32));
  }
  const Value scale = node.scalarInput(1) * perSlice(node.input(4), sums, 1) / node.scalarInput(6);
  return toCodes(realCodes(sums, DType::float32) * scale, node.scalarInput(7),
                 node.input(7).dtype());
}

constexpr std::string_view kConvAttributes =
    "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints";

constexpr Op kOps[] = {
    {"MatMulInteger", 10, matMulInteger, "A B A? B? | A: int8 uint8 | B: int8 uint8"},
    {"QLinearMatMul", 10, qLinearMatMul,
     "A S A B S B S Y | S: float32 float16@21 bf16@21 | A: int8 uint8 float8s@21 "
     "| B: int8 uint8 float8s@21 | Y: int8 uint8 float8s@21"},
    {"ConvInteger", 10, convInteger, "X W X? W? | X: int8 uint8 | W: int8 uint8", kConvAttributes},
    {"QLinearConv", 10, qLinearConv,
     "X float32 X W float32 W float32 Y int32? | X: int8 uint8 | W: int8 uint8 | Y: int8 uint8",
     kConvAttributes},
};

}  // namespace

Value perRow(Value parameter, Value matrix) { return perLine(parameter, matrix, -2, -1); }
Value perColumn(Value parameter, Value matrix) { return perLine(parameter, matrix, -1, -2); }

Value realMatmul(const Codes& a, const Codes& b) {
  if (isNarrow(a.values.dtype()) || isNarrow(b.values.dtype())) {
    return matmul(a.centred(), b.centred());
  }
  return realCodes(integerMatmul(a, b), DType::float32);
}

OpTable quantizedProductOps() { return kOps; }

}  // namespace regrad::onnx
