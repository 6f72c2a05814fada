#include "onnx/lower/lowerings/activations.hpp"
#include "onnx/lower/lowerings/quantized/codes.hpp"
#include "onnx/lower/lowerings/reuse.hpp"

// The 8-bit ops of ONNX Runtime's quantiser.

namespace regrad::onnx {
namespace {

/// The real numbers of inputs `i` to `i` + 2: codes, a scale and a zero point.
Value dequantized(const OnnxNode& node, size_t i) {
  return Codes{node.input(i), node.scalarInput(i + 2)}.centred() * node.scalarInput(i + 1);
}

/// `y` as codes like input 0, by the scale and the zero point that are inputs `i` and `i` + 1.
Value quantized(const OnnxNode& node, Value y, size_t i) {
  return toCodes(y / node.scalarInput(i), node.scalarInput(i + 1), node.input(0).dtype());
}

template <Scalar Function>
Value binary(const OnnxNode& node) {
  return quantized(node, apply(Function, {dequantized(node, 0), dequantized(node, 3)}), 6);
}

Value qLinearSigmoid(const OnnxNode& node) {
  return quantized(node, sigmoid(dequantized(node, 0)), 3);
}

Value qLinearLeakyRelu(const OnnxNode& node) {
  return quantized(node, leakyRelu(dequantized(node, 0), node.real("alpha", 0.01F)), 3);
}

Value qLinearSoftmax(const OnnxNode& node) {
  const Value x = dequantized(node, 0);
  const Value y = node.has("axis") ? lowerAs(node, "Softmax", {x}, {"axis"}, node.integer("opset"))
                                   : softmax(x, -1);
  return quantized(node, y, 3);
}

Value qLinearPool(const OnnxNode& node) {
  const bool last = node.flag("channels_last");
  const Value x = dequantized(node, 0);
  const Value y =
      lowerAs(node, node.has("kernel_shape") ? "AveragePool" : "GlobalAveragePool",
              {last ? channelsFirst(x) : x},
              {"auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"});
  return quantized(node, last ? channelsLast(y) : y, 3);
}

Value qLinearConcat(const OnnxNode& node) {
  require(node.inputs().size() % 3 == 2, "each tensor must come with a scale and a zero point");
  Values parts;
  for (size_t i = 2; i < node.inputs().size(); i += 3) parts.push_back(dequantized(node, i));
  return toCodes(concat(parts, node.integer("axis")) / node.scalarInput(0), node.scalarInput(1),
                 node.input(1).dtype());
}

Value qLinearWhere(const OnnxNode& node) {
  const Value y = select(node.input(0), dequantized(node, 1), dequantized(node, 4));
  return toCodes(y / node.scalarInput(7), node.scalarInput(8), node.input(1).dtype());
}

/// The inputs of EmbedLayerNormalization, then a scale for each of its five weights, then zeros.
Values qEmbedLayerNorm(const OnnxNode& node) {
  Values inputs(node.inputs().begin(), node.inputs().begin() + 8);
  for (size_t i = 2; i < 7; ++i) {
    if (!inputs[i]) continue;
    require(static_cast<bool>(node.input(i + 6)), "input {} has no scale", i);
    inputs[i] = Codes{inputs[i], node.scalarInput(i + 11)}.centred() * node.scalarInput(i + 6);
  }
  return lowerStandard(node, "com.microsoft.EmbedLayerNormalization", inputs,
                       kept(node, {"epsilon"}), 2, 1);
}

Value scaledProduct(const Codes& a, Value aScale, Value b, Value bScale, Value bZero, Value bias) {
  const Value y =
      realMatmul(a, {b, perColumn(bZero, b)}) * (widened(aScale) * widened(perColumn(bScale, b)));
  if (bias) requireBroadcastsTo("the bias", bias, y.shape());
  return cast(bias ? y + widened(bias) : y, bScale.dtype());
}

Value dynamicQuantizeMatMul(const OnnxNode& node) {
  const DynamicCodes a = quantizeByRange(node.input(0));
  return scaledProduct(a, a.scale, node.input(1), node.input(2), node.input(3), node.input(4));
}

Value matMulIntegerToFloat(const OnnxNode& node) {
  const Value a = node.input(0);
  // The optimiser takes the two factors of a product of scales in either order.
  const bool swapped = countOf(node.input(3).shape()) == 1 && node.input(2).rank() == 1;
  return scaledProduct({a, perRow(node.input(4), a)}, perRow(node.input(swapped ? 3 : 2), a),
                       node.input(1), node.input(swapped ? 2 : 3), node.input(5), node.input(6));
}

Value qGemm(const OnnxNode& node) {
  const auto matrix = [&](size_t i, std::string_view transposed) {
    requireRank("an operand", node.input(i), 2, 2);
    return node.flag(transposed) ? transposeMatrix(node.input(i)) : node.input(i);
  };
  const Value b = matrix(3, "transB");
  Value sums =
      integerMatmul({matrix(0, "transA"), node.scalarInput(2)}, {b, perColumn(node.input(5), b)});
  if (const Value c = node.input(6)) {
    requireBroadcastsTo("C", c, sums.shape());
    sums = straightThrough(sums + c, realCodes(sums, DType::float32));
  }
  const Value scale = node.real("alpha", 1) * node.scalarInput(1) * perColumn(node.input(4), b);
  const Value y = realCodes(sums, DType::float32);
  require(!node.input(7) == !node.input(8), "y_scale and y_zero_point must be given together");
  if (!node.input(7)) return y * scale;
  return toCodes(y * (scale / node.scalarInput(7)), node.scalarInput(8), node.input(8).dtype());
}

constexpr std::string_view kUnary = "T float32 T? float32 T? | T: int8 uint8";
constexpr std::string_view kBinary = "T float32 T? T float32 T? float32 T? | T: int8 uint8";

constexpr Op kOps[] = {
    {"com.microsoft.QLinearAdd", 1, binary<Scalar::add>, kBinary},
    {"com.microsoft.QLinearMul", 1, binary<Scalar::mul>, kBinary},
    {"com.microsoft.QLinearSigmoid", 1, qLinearSigmoid, kUnary},
    {"com.microsoft.QLinearLeakyRelu", 1, qLinearLeakyRelu, kUnary, "alpha:float"},
    {"com.microsoft.QLinearSoftmax", 1, qLinearSoftmax, kUnary, "axis:int opset:int!"},
    {"com.microsoft.QLinearGlobalAveragePool", 1, qLinearPool, kUnary, "channels_last:int"},
    {"com.microsoft.QLinearAveragePool", 1, qLinearPool, kUnary,
     "auto_pad:string ceil_mode:int count_include_pad:int kernel_shape:ints! pads:ints "
     "strides:ints channels_last:int"},
    {"com.microsoft.QLinearConcat", 1, qLinearConcat,
     "float32 T parts parts* | T: int8 uint8 | parts: int8 uint8 float32", "axis:int!"},
    {"com.microsoft.QLinearWhere", 1, qLinearWhere,
     "bool T float32 T T float32 T float32 T | T: int8 uint8"},
    {"com.microsoft.QEmbedLayerNormalization", 1, qEmbedLayerNorm,
     "int32 int32? Q Q Q? Q Q int32? float32 float32 float32? float32 float32 Q Q Q? Q Q -> 2 | Q: "
     "int8 uint8",
     "epsilon:float"},
    {"com.microsoft.DynamicQuantizeMatMul", 1, dynamicQuantizeMatMul,
     "float32 B float32 B? float32? | B: int8 uint8"},
    {"com.microsoft.MatMulIntegerToFloat", 1, matMulIntegerToFloat,
     "A B T T A? B? T? | A: int8 uint8 | B: int8 uint8 | T: float32 float16"},
    {"com.microsoft.QGemm", 1, qGemm,
     "A float32 A B float32 B int32? float32? Y? | A: int8 uint8 | B: int8 uint8 | Y: int8 uint8",
     "alpha:float transA:int transB:int"},
};

}  // namespace

OpTable microsoftQuantizedOps() { return kOps; }

}  // namespace regrad::onnx
