#include "base/narrow.hpp"
#include "onnx/lower/lowerings/casts.hpp"
#include "onnx/lower/lowerings/quantized/codes.hpp"

namespace regrad::onnx {
namespace {

/// Input `i`, a scale or a zero point, ready to broadcast to input 0.
Value parameter(const OnnxNode& node, size_t i, DType dtype) {
  const Value given = node.input(i);
  if (!given) return given;
  const int64_t blockSize = node.integer("block_size");
  require(blockSize >= 0, "block_size must not be negative, but is {}", blockSize);
  const Value wide = cast(given, dtype);
  if (given.rank() <= 1 && countOf(given.shape()) == 1) return reshape(wide, {});
  const Value x = node.input(0);
  const int64_t axis = x.rank() == 1 ? 0 : node.axis(1);
  return spread(i == 1 ? "the scale" : "the zero point", wide, x, axis, blockSize);
}

/// An attribute in which 0 stands for no type.
DType typeOr(const OnnxNode& node, std::string_view name, DType otherwise) {
  return node.integer(name) == 0 ? otherwise : node.dtype(name, otherwise);
}

Value quantizeLinear(const OnnxNode& node) {
  const Value x = node.input(0);
  const Value zero = node.input(2);
  const DType dtype = typeOr(node, "output_dtype", zero ? zero.dtype() : DType::uint8);
  require(!zero || zero.dtype() == dtype, "output_dtype is {}, but the zero point has another type",
          dtype_name(dtype));
  const DType ofScale = node.input(1).dtype();
  const DType precision = typeOr(node, "precision", isFloat(ofScale) ? ofScale : DType::float32);
  const Value steps = widened(cast(x, precision) / parameter(node, 1, precision));
  return toCodes(steps, parameter(node, 2, steps.dtype()), dtype, node.flag("saturate", true));
}

Value dequantizeLinear(const OnnxNode& node) {
  const DType ofScale = node.input(1).dtype();
  const DType dtype = typeOr(node, "output_dtype", isFloat(ofScale) ? ofScale : DType::float32);
  const Codes x{node.input(0), parameter(node, 2, DType::float32)};
  return cast(x.centred() * parameter(node, 1, DType::float32), dtype);
}

Values dynamicQuantizeLinear(const OnnxNode& node) {
  const DynamicCodes y = quantizeByRange(node.input(0));
  return {y.values, y.scale, y.zero};
}

constexpr Op kOps[] = {
    {"QuantizeLinear", 10, quantizeLinear,
     "X S output_dtype? | X: float32 int32 float16@19 bf16@19 "
     "| S: float32 float16@19 bf16@19 int32@19 float8_e8m0fnu@24 | precision: floats bf16 "
     "| output_dtype: int8 uint8 float8s@19 int16@21 uint16@21 int4@21 uint4@21 float4_e2m1fn@23 "
     "int2@25 uint2@25 float6_e2m3fn@28 float6_e3m2fn@28",
     "axis:int@13 saturate:int@19 block_size:int@21 output_dtype:int@21 precision:int@23"},
    {"DequantizeLinear", 10, dequantizeLinear,
     "T S T? | S: float32 float16@19 bf16@19 float8_e8m0fnu@24 | output_dtype: float32 float16 "
     "bf16 "
     "| T: int8 uint8 int32 float8s@19 int16@21 uint16@21 int4@21 uint4@21 float4_e2m1fn@23 "
     "int2@25 uint2@25 float6_e2m3fn@28 float6_e3m2fn@28",
     "axis:int@13 block_size:int@21 output_dtype:int@23"},
    {"DynamicQuantizeLinear", 11, dynamicQuantizeLinear, "float32 -> 3"},
    {"com.microsoft.QuantizeLinear", 1, quantizeLinear,
     "T T Q? | T: float32 float16 | Q: int8 uint8 int16 uint16 int4 uint4", "axis:int"},
    {"com.microsoft.DequantizeLinear", 1, dequantizeLinear,
     "Q T Q? | T: float32 float16 | Q: int8 uint8 int16 uint16 int32 int4 uint4", "axis:int"},
};

}  // namespace

Value toCodes(Value steps, Value zero, DType dtype, bool saturate) {
  const auto [least, greatest] = rangeOf(dtype);
  const auto shifted = [&](Value x) {
    // Adding 0 would lose the sign of -0.
    if (!zero) return x;
    const Value offset = cast(zero, x.dtype());
    return isNarrowFloat(dtype) ? select(equal(offset, 0), x, x + offset) : x + offset;
  };
  if (isNarrowFloat(dtype)) {
    const Value x = shifted(steps);
    return straightThrough(saturate ? saturatingCast(x, dtype) : cast(x, dtype),
                           clamp(x, least, greatest));
  }
  return straightThrough(cast(clamp(shifted(round(steps)), least, greatest), dtype),
                         clamp(shifted(steps), least - 0.5, greatest + 0.5));
}

DynamicCodes quantizeByRange(Value x) {
  const Value all = reshape(stopGradient(x), {countOf(x.shape())});
  const Value least = minimum(reshape(reduceMin(all, {0}), {}), 0);
  const Value greatest = maximum(reshape(reduceMax(all, {0}), {}), 0);
  const Value scale = select(equal(least, greatest), 1, (greatest - least) / 255);
  const Value zero = round(clamp(-least / scale, 0, 255));
  return {{toCodes(x / scale, zero, DType::uint8), cast(zero, DType::uint8)}, scale};
}

Value spread(std::string_view what, Value parameter, Value x, int64_t axis, int64_t blockSize) {
  if (blockSize == 0) {
    // A vector of dynamic length may turn out to be one number for all.
    if (parameter.rank() == 1 && !parameter.dim(0).isStatic()) {
      const Shape allowed = {ifEqual(parameter.dim(0), 1, 1, x.dim(axis))};
      parameter = broadcast(expectShape(parameter, allowed, std::string(what)), {x.dim(axis)});
    }
    return alongAxis(requireShape(what, parameter, {x.dim(axis)}), axis, x.rank());
  }
  Shape shape = x.shape();
  shape[axis] = ceilDivide(x.dim(axis), blockSize);
  const Value blocks = expectShape(parameter, shape, std::string(what));
  const Dim repeats = minDim(blockSize, x.dim(axis));
  Shape repeated = shape;
  repeated.insert(repeated.begin() + axis + 1, repeats);
  shape[axis] = shape[axis] * repeats;
  const Value whole = reshape(broadcast(unsqueeze(blocks, {axis + 1}), repeated), shape);
  return sliceAxis(whole, axis, 0, x.dim(axis));
}

OpTable linearQuantizationOps() { return kOps; }

}  // namespace regrad::onnx
