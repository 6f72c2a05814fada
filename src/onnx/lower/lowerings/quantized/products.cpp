#include "onnx/lower/lowerings/quantized/codes.hpp"
#include "onnx/lower/lowerings/reuse.hpp"

namespace regrad::onnx {
namespace {

/// A convolution, as it was laid out, that may not use Winograd's algorithm, which rounds.
Value withoutWinograd(Value y) {
  const Node& node = y.node();
  if (node.is(kTranspose) || node.is(kReshape)) {
    return make(node.op(), {withoutWinograd(node.input(0))}, node.attributes(), node.dims());
  }
  if (!node.is(kConv)) return y;
  Attributes attributes = node.attributes();
  attributes.emplace_back("winograd", int64_t{0});
  return make(kConv, node.inputs(), attributes, node.dims());
}

Value integerConv(const OnnxNode& node, const Codes& input, const Codes& weights) {
  const Value x = input.centred();
  const Value w = weights.centred();
  const Value rough = convLike(node, {x, w});
  const int64_t taps = countOf(subShape(w.shape(), 2, w.rank())).get();
  const int64_t most = exactTerms(input, weights) / taps;
  if (most == 0) {
    const Value y = convLike(node, {cast(x, DType::float64), cast(w, DType::float64)});
    return straightThrough(cast(y, DType::int32), rough);
  }
  const Dim depth = w.dim(1);
  const int64_t groups = node.integer("group", 1);
  const auto channels = [&](Dim start, Dim size) {
    if (size == depth) return x;
    const Shape image = subShape(x.shape(), 2, x.rank());
    if (groups == 1) {
      return sliceAxis(expectShape(x, joined({x.dim(0), depth}, image), "the input"), 1, start,
                       size);
    }
    const Value grouped = reshape(x, joined({x.dim(0), groups, depth}, image));
    return reshape(sliceAxis(grouped, 2, start, size), joined({x.dim(0), groups * size}, image));
  };
  const auto piece = [&](Dim start, Dim size) {
    return withoutWinograd(convLike(node, {channels(start, size), sliceAxis(w, 1, start, size)}));
  };
  return straightThrough(sumOfPieces(depth, most, piece), rough);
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
