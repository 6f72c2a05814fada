#include "onnx/lower/lowerings/elements.hpp"
#include "onnx/lower/lowerings/stable_forms.hpp"

namespace regrad::onnx {
namespace {

template <Scalar Function>
Value unary(const OnnxNode& node) {
  return apply(Function, {node.input(0)});
}

/// Before opset 7, an attribute may say at which axis of the first operand the second begins.
Value secondOperand(const OnnxNode& node) {
  const Value b = node.input(1);
  if (!node.has("axis") || !node.flag("broadcast")) return b;
  const int64_t trailing = node.input(0).rank() - node.axis(0) - b.rank();
  return unsqueeze(b, sequence(b.rank(), b.rank() + trailing));
}

template <Scalar Function>
Value binary(const OnnxNode& node) {
  return apply(Function, {node.input(0), secondOperand(node)});
}

template <Scalar Function>
Value swapped(const OnnxNode& node) {
  return apply(Function, {secondOperand(node), node.input(0)});
}

template <Scalar Function>
Value variadic(const OnnxNode& node) {
  Value result = node.input(0);
  for (size_t i = 1; i < node.inputs().size(); ++i) {
    result = apply(Function, {result, node.input(i)});
  }
  return result;
}

Value average(const OnnxNode& node) { return variadic<Scalar::add>(node) / node.inputs().size(); }

Value reciprocal(const OnnxNode& node) { return 1 / node.input(0); }

Value logarithm(const OnnxNode& node) { return stableLog(node.input(0)); }

Value arcTangent(const OnnxNode& node) { return stableAtan(node.input(0)); }

Value errorFunction(const OnnxNode& node) {
  const Value x = node.input(0);
  return isFloat(x.dtype()) ? erf(x) : cast(erf(asReal(x)), x.dtype());
}

Value power(const OnnxNode& node) {
  const Value base = node.input(0);
  const Value exponent = secondOperand(node);
  const Value x = isFloat(exponent.dtype()) && !isFloat(base.dtype()) ? asReal(base) : base;
  return cast(pow(x, cast(exponent, x.dtype())), base.dtype());
}

Value modulo(const OnnxNode& node) {
  const bool truncates = node.flag("fmod");
  require(truncates || !isFloat(node.input(0).dtype()) || node.opset() >= 28,
          "floating inputs need fmod=1 before opset 28");
  return apply(truncates ? Scalar::fmod : Scalar::mod, {node.input(0), node.input(1)});
}

Value bitShift(const OnnxNode& node) {
  const bool left = node.choice("direction", {"LEFT", "RIGHT"}) == 0;
  return apply(left ? Scalar::shiftLeft : Scalar::shiftRight, {node.input(0), node.input(1)});
}

/// The 8-bit floats have no functions of their own.
Value testable(Value x) { return isNarrow(x.dtype()) ? cast(x, DType::float32) : x; }

Value isNotANumber(const OnnxNode& node) { return isNan(testable(node.input(0))); }

Value isInfinite(const OnnxNode& node) {
  const Value x = testable(node.input(0));
  Value found = isInf(x);
  if (!node.flag("detect_negative", true)) found = found & (x > 0);
  if (!node.flag("detect_positive", true)) found = found & (x < 0);
  return found;
}

Value equalOp(const OnnxNode& node) {
  if (node.input(0).dtype() != DType::string) return binary<Scalar::equal>(node);
  return equalStrings(node.input(0), node.input(1));
}

Value where(const OnnxNode& node) { return choose(node.input(0), node.input(1), node.input(2)); }

Value clipByAttributes(const OnnxNode& node) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  return clamp(node.input(0), node.real("min", -kLargest), node.real("max", kLargest));
}

Value clipByInputs(const OnnxNode& node) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Value x = node.input(0);
  const Value low = node.scalarInput(1);
  const Value high = node.scalarInput(2);
  if (isFloat(x.dtype())) {
    return clamp(x, low ? Operand(low) : -kInfinity, high ? Operand(high) : kInfinity);
  }
  if (low) x = maximum(x, low);
  return high ? minimum(x, high) : x;
}

constexpr std::string_view kArithmetic = "T T | T: floats wide bf16@13 integers@14";
constexpr std::string_view kOrdered = "T T | T: floats integers@9 bf16@13";
constexpr std::string_view kOrderedOrEqual = "T T | T: numbers bf16@16";
constexpr std::string_view kExtremum = "T* | T: floats integers@12 bf16@13";
constexpr std::string_view kBits = "T T | T: integers";
constexpr std::string_view kOldBroadcast = "axis:int<7 broadcast:int<7";

constexpr Op kOps[] = {
    {"Abs", 1, unary<Scalar::abs>, kNumber13},
    {"Neg", 1, unary<Scalar::neg>, "T | T: floats signed bf16@13"},
    {"Sign", 9, unary<Scalar::sign>, kNumber13},
    {"Floor", 1, unary<Scalar::floor>, kFloat13},
    {"Ceil", 1, unary<Scalar::ceil>, kFloat13},
    {"Round", 11, unary<Scalar::round>, kFloat22},
    {"Reciprocal", 1, reciprocal, kFloat13},
    {"Sqrt", 1, unary<Scalar::sqrt>, kFloat13},
    {"Exp", 1, unary<Scalar::exp>, kFloat13},
    {"Expm1", 29, unary<Scalar::expm1>, kFloat13},
    {"Log", 1, logarithm, kFloat13},
    {"Log1p", 29, unary<Scalar::log1p>, kFloat13},
    {"Erf", 9, errorFunction, "T | T: floats integers<13 bf16@13"},
    {"Sin", 7, unary<Scalar::sin>, kFloat22},
    {"Cos", 7, unary<Scalar::cos>, kFloat22},
    {"Tan", 7, unary<Scalar::tan>, kFloat22},
    {"Asin", 7, unary<Scalar::asin>, kFloat22},
    {"Acos", 7, unary<Scalar::acos>, kFloat22},
    {"Atan", 7, arcTangent, kFloat22},
    {"Sinh", 9, unary<Scalar::sinh>, kFloat22},
    {"Cosh", 9, unary<Scalar::cosh>, kFloat22},
    {"Tanh", 1, unary<Scalar::tanh>, kFloat13},
    {"Asinh", 9, unary<Scalar::asinh>, kFloat22},
    {"Acosh", 9, unary<Scalar::acosh>, kFloat22},
    {"Atanh", 9, unary<Scalar::atanh>, kFloat22},
    {"IsNaN", 9, isNotANumber, "T | T: floats bf16@13 float8s@20"},
    {"IsInf", 10, isInfinite, "T | T: float32 float64 float16@20 bf16@20 float8s@20",
     "detect_negative:int detect_positive:int"},

    {"Add", 1, binary<Scalar::add>, kArithmetic, kOldBroadcast},
    {"Sub", 1, binary<Scalar::sub>, kArithmetic, kOldBroadcast},
    {"Mul", 1, binary<Scalar::mul>, kArithmetic, kOldBroadcast},
    {"Div", 1, binary<Scalar::div>, kArithmetic, kOldBroadcast},
    {"Pow", 1, power, "T T<12 E@12 | T: floats index@12 bf16@13 | E: numbers bf16@15",
     kOldBroadcast},
    {"Mod", 10, modulo, "T T | T: numbers bf16@13", "fmod:int"},
    {"Sum", 1, variadic<Scalar::add>, "T* | T: floats bf16@13"},
    {"Mean", 1, average, "T* | T: floats bf16@13"},
    {"Min", 1, variadic<Scalar::min>, kExtremum},
    {"Max", 1, variadic<Scalar::max>, kExtremum},
    {"Clip", {1, 11}, clipByAttributes, "floats", "min:float max:float"},
    {"Clip", 11, clipByInputs, "T T? T? | T: floats integers@12 bf16@13"},

    {"Equal", 1, equalOp, "T T | T: bool index numbers@11 bf16@13 string@19", kOldBroadcast},
    {"Less", 1, binary<Scalar::less>, kOrdered, kOldBroadcast},
    {"Greater", 1, swapped<Scalar::less>, kOrdered, kOldBroadcast},
    {"LessOrEqual", 12, binary<Scalar::lessEqual>, kOrderedOrEqual},
    {"GreaterOrEqual", 12, swapped<Scalar::lessEqual>, kOrderedOrEqual},
    {"Where", 9, where, "bool T T | T: all string bf16@16"},

    {"Not", 1, unary<Scalar::bitNot>, "bool"},
    {"And", 1, binary<Scalar::bitAnd>, "bool bool", kOldBroadcast},
    {"Or", 1, binary<Scalar::bitOr>, "bool bool", kOldBroadcast},
    {"Xor", 1, binary<Scalar::bitXor>, "bool bool", kOldBroadcast},
    {"BitwiseNot", 18, unary<Scalar::bitNot>, "integers"},
    {"BitwiseAnd", 18, binary<Scalar::bitAnd>, kBits},
    {"BitwiseOr", 18, binary<Scalar::bitOr>, kBits},
    {"BitwiseXor", 18, binary<Scalar::bitXor>, kBits},
    {"BitShift", 11, bitShift, "T T | T: unsigned signed@28", "direction:string!"},
};

}  // namespace

OpTable elementwiseOps() { return kOps; }

}  // namespace regrad::onnx
