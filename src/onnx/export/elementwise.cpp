#include <cmath>
#include <numbers>

#include "onnx/export/writer.hpp"
#include "ops/ops.hpp"

namespace regrad::onnx {
namespace {

using namespace ops;
using S = Scalar;

struct Standard {
  Scalar function;
  std::string_view op;
  int64_t opset = kOldestWritten;
  int64_t opsetForIntegers = opset;
};

// clang-format off
constexpr Standard kStandard[] = {
    {S::neg, "Neg"}, {S::abs, "Abs"}, {S::sign, "Sign"}, {S::floor, "Floor"}, {S::ceil, "Ceil"},
    {S::round, "Round"}, {S::sqrt, "Sqrt"}, {S::exp, "Exp"}, {S::log, "Log"},
    {S::sin, "Sin"}, {S::cos, "Cos"}, {S::tan, "Tan"},
    {S::asin, "Asin"}, {S::acos, "Acos"}, {S::atan, "Atan"},
    {S::sinh, "Sinh"}, {S::cosh, "Cosh"}, {S::tanh, "Tanh"},
    {S::asinh, "Asinh"}, {S::acosh, "Acosh"}, {S::atanh, "Atanh"},
    {S::erf, "Erf"}, {S::sigmoid, "Sigmoid"}, {S::relu, "Relu"}, {S::isNan, "IsNaN"},
    {S::add, "Add"}, {S::sub, "Sub"}, {S::mul, "Mul"}, {S::div, "Div"}, {S::mod, "Mod"},
    {S::pow, "Pow", 11, 12}, {S::min, "Min", 11, 12}, {S::max, "Max", 11, 12},
    {S::equal, "Equal"}, {S::less, "Less"}, {S::lessEqual, "LessOrEqual", 12},
    {S::select, "Where"},
    {S::bitNot, "BitwiseNot", 18}, {S::bitAnd, "BitwiseAnd", 18}, {S::bitOr, "BitwiseOr", 18},
    {S::bitXor, "BitwiseXor", 18},
};
constexpr Standard kLogical[] = {
    {S::bitNot, "Not"}, {S::bitAnd, "And"}, {S::bitOr, "Or"}, {S::bitXor, "Xor"},
};
// clang-format on

const Standard* find(std::span<const Standard> table, Scalar function) {
  const auto found = std::ranges::find(table, function, &Standard::function);
  return found == table.end() ? nullptr : &*found;
}

Value normalCdf(Value x) { return (erf(x * (1 / std::numbers::sqrt2)) + 1) * 0.5; }

Value arcTangent(Value y, Value x) {
  const Value turn = select(y < 0, -std::numbers::pi, onesLike(y) * std::numbers::pi);
  const Value angle = apply(S::atan, {y / x});
  return select(equal(x, 0), sign(y) * (std::numbers::pi / 2), select(x < 0, angle + turn, angle));
}

/// The functions that ONNX lacks, for the type at hand.
Value byFormula(Scalar function, const Values& in) {
  const Value x = in[0];
  switch (function) {
    // These two keep their digits near 0.
    case S::expm1: return tanh(x * 0.5) * (exp(x) + 1);
    case S::log1p: return log(x + 1) - select(abs(x) < 0.5, (x + 1 - 1 - x) / (x + 1), 0);
    case S::relu: return isFloat(x.dtype()) ? Value() : maximum(x, 0);
    case S::silu: return x * sigmoid(x);
    case S::gelu: return x * normalCdf(x);
    case S::geluSlope:
      return normalCdf(x) +
             x * exp(x * x * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    case S::isInf: return equal(abs(x), HUGE_VAL);
    case S::atan2: return arcTangent(x, in[1]);
    case S::clamp: return minimum(maximum(x, in[1]), in[2]);
    case S::mod: {
      if (!isFloat(x.dtype())) return {};
      const Value rest = apply(S::fmod, {x, in[1]});
      return select(sign(rest) * sign(in[1]) < 0, rest + in[1], rest);
    }
    default: return {};
  }
}

/// BitShift takes unsigned integers alone. To the right, a negative number shifts as its
/// complement.
Value shift(const Node& node, Writer& writer) {
  const bool left = node.op().scalar == S::shiftLeft;
  const DType dtype = node.dtype() == DType::uint8 ? DType::uint8 : DType::uint64;
  const Value a = node.input(0);
  const auto flipped = [&](Value x) {
    return left || !isSigned(a.dtype()) ? x : select(a < 0, -1 - x, x);
  };
  const Value shifted = writer.writeOne(
      "BitShift", {cast(flipped(a), dtype), cast(node.input(1), dtype)}, {dtype, node.shape()},
      {attributeOf("direction", std::string(left ? "LEFT" : "RIGHT"))});
  return flipped(cast(shifted, node.dtype()));
}

}  // namespace

DType commonType(DType dtype) {
  if (dtype == DType::bfloat16) return DType::float32;
  if (dtype == DType::uint32) return DType::int64;
  const bool isShort = dtype == DType::boolean || (isInteger(dtype) && bitsOf(dtype) < 32);
  return isShort ? DType::int32 : dtype;
}

Value exportElementwise(const Node& node, Writer& writer) {
  const Scalar function = *node.op().scalar;
  const Type& type = node.types()[0];
  Values in = node.inputs();
  const DType dtype = in.back().dtype();
  if (function == S::cast) {
    if (dtype == type.dtype) return in[0];
    if (isNarrow(dtype)) writer.need(21, dtype_name(dtype));
    return writer.writeOne("Cast", in, type, {attributeOf("to", static_cast<int64_t>(type.dtype))});
  }
  if (function == S::shiftLeft || function == S::shiftRight) return shift(node, writer);
  if (const Standard* logical = dtype == DType::boolean ? find(kLogical, function) : nullptr) {
    return writer.writeOne(std::string(logical->op), in, type);
  }
  if (commonType(dtype) != dtype) {
    for (Value& x : std::span(in).subspan(function == S::select ? 1 : 0)) {
      x = cast(x, commonType(dtype));
    }
    return cast(applyLike(node, in), type.dtype);
  }
  if (const Value formula = byFormula(function, in)) return formula;
  if (function == S::fmod) return writer.writeOne("Mod", in, type, {attributeOf("fmod", 1)});
  const Standard* standard = find(kStandard, function);
  if (!standard) throw NotWritable(fmt::format("ONNX has no op for {}", node.op().name));
  writer.need(isFloat(dtype) ? standard->opset : standard->opsetForIntegers, standard->op);
  return writer.writeOne(std::string(standard->op), in, type);
}

}  // namespace regrad::onnx
