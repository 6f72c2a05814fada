#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

template <class T>
Tensor listOrScalar(const std::vector<T>& values, bool isList) {
  return Tensor::copy_of(TensorView(values.data(), isList ? Ints{std::ssize(values)} : Ints{}));
}

Tensor constantTensor(const OnnxNode& node) {
  const std::vector<AttributeProto>& attributes = node.proto().attributes;
  require(attributes.size() == 1, "it must have one attribute, not {}", attributes.size());
  const AttributeProto& value = attributes[0];
  switch (value.type) {
    case AttributeType::tensor: return value.tensor->decode();
    case AttributeType::real: return listOrScalar(value.reals, false);
    case AttributeType::reals: return listOrScalar(value.reals, true);
    case AttributeType::integer: return listOrScalar(value.integers, false);
    case AttributeType::integers: return listOrScalar(value.integers, true);
    case AttributeType::string: return Tensor::strings(value.strings, {});
    case AttributeType::strings: return Tensor::strings(value.strings, {std::ssize(value.strings)});
    default: fail("attribute '{}' is not supported", value.name);
  }
}

Value constant(const OnnxNode& node) { return node.graph().constant(constantTensor(node)); }

Value constantOfShape(const OnnxNode& node) {
  const Tensor value = node.has("value") ? node.tensor("value") : Tensor::zeros(DType::float32, {});
  require(value.size() == 1, "attribute 'value' must have one element, not {}", value.size());
  node.allowedType("value", value.dtype());
  return broadcast(node.graph().constant(value.reshaped({})), *node.list("shape", 0));
}

/// ceil((limit - start) / delta), which may be negative.
Dim rangeLength(Value start, Value limit, Value delta) {
  if (isFloat(start.dtype())) {
    const Value steps = cast(limit - start, DType::float64) / cast(delta, DType::float64);
    return Dim(cast(ceil(steps), DType::int64));
  }
  const auto dimOf = [](Value scalar) { return elementsOf(scalar)[0]; };
  const Dim step = dimOf(delta);
  if (step == 1) return dimOf(limit) - dimOf(start);
  return Dim(0) - floorDiv(dimOf(start) - dimOf(limit), step);
}

Value range(const OnnxNode& node) {
  const Value start = widened(node.scalarInput(0));
  const Value delta = widened(node.scalarInput(2));
  require(uniformValue(delta) != 0.0, "delta must not be 0");
  const Dim length = maxDim(rangeLength(start, widened(node.scalarInput(1)), delta), 0);
  return cast(start + cast(iota(node.graph(), length), start.dtype()) * delta,
              node.input(0).dtype());
}

Value eyeLike(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 2, 2);
  const Value diagonal = iota(node.graph(), x.dim(1), 1, 2) - iota(node.graph(), x.dim(0), 0, 2);
  return cast(equal(diagonal, node.integer("k")), node.dtype("dtype", x.dtype()));
}

constexpr Op kOps[] = {
    {"Constant", 1, constant, "",
     "value:tensor sparse_value:sparse_tensor@11 value_float:float value_floats:floats "
     "value_int:int value_ints:ints value_string:string value_strings:strings"},
    {"ConstantOfShape", 9, constantOfShape, "int64 | value: all bf16@20 narrow@20", "value:tensor"},
    {"Range", 11, range, "T T T | T: float32 float64 int16 index float16@27 bf16@27",
     "stash_type:int@27"},
    {"EyeLike", 9, eyeLike, "T | T: all bf16@22 | dtype: all bf16@22", "dtype:int k:int"},
};

}  // namespace

OpTable sourceOps() { return kOps; }

}  // namespace regrad::onnx
