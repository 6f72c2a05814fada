#include "ops/scalar_table.hpp"

#include <cmath>
#include <numbers>

#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

constexpr double kTwoOverRootPi = 2 * std::numbers::inv_sqrtpi;
constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

/// Calls a lambda of one, two or three operands.
template <class F, class T>
T call(T a, T b, T c) {
  if constexpr (std::is_invocable_v<F, T>) {
    return static_cast<T>(F{}(a));
  } else if constexpr (std::is_invocable_v<F, T, T>) {
    return static_cast<T>(F{}(a, b));
  } else {
    return static_cast<T>(F{}(a, b, c));
  }
}

/// A gradient is its formula: (g, operands...) gives one gradient, or a list of them.
template <class F>
Primitive::Gradient gradient(std::string_view name, F /*formula*/) {
  return {name, [](const Node& node, const Values& g) -> Values {
            if constexpr (std::is_invocable_v<F, Value, Value>) {
              return {F{}(g[0], node.input(0))};
            } else if constexpr (std::is_invocable_v<F, Value, Value, Value>) {
              return F{}(g[0], node.input(0), node.input(1));
            } else {
              return F{}(g[0], node.input(0), node.input(1), node.input(2));
            }
          }};
}

template <class F>
ScalarRow real(Scalar function, std::string_view name, F /*f*/, Primitive::Gradient rule = {}) {
  return {function, name, call<F, double>, nullptr, nullptr, rule};
}

template <class F>
ScalarRow bits(Scalar function, std::string_view name, F /*f*/) {
  return {function, name, nullptr, call<F, int64_t>, call<F, uint64_t>};
}

template <class F>
ScalarRow any(Scalar function, std::string_view name, F /*f*/, Primitive::Gradient rule = {}) {
  return {function, name, call<F, double>, call<F, int64_t>, call<F, uint64_t>, rule};
}

/// Integers as unsigned, whose arithmetic wraps where that of the signed is undefined.
template <class T>
auto wrap(T x) {
  return static_cast<std::conditional_t<std::is_integral_v<T>, uint64_t, T>>(x);
}

template <class T>
bool negative(T x) {
  return !std::is_unsigned_v<T> && static_cast<double>(x) < 0;
}

template <class T>
T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    require(b != 0, "integer division by zero");
    if (negative(b) && b == T(-1)) return 0 - wrap(a);
  }
  return a / b;
}

template <class T>
T truncatedRemainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return wrap(a) - wrap(divide(a, b)) * wrap(b);
  } else {
    return std::fmod(a, b);
  }
}

template <class T>
T flooredRemainder(T a, T b) {
  const T rest = truncatedRemainder(a, b);
  return rest != 0 && negative(rest) != negative(b) ? rest + b : rest;
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (negative(exponent) && base != 1 && base != T(-1)) return 0;
    uint64_t result = 1;
    for (uint64_t left = exponent, factor = base; left != 0; left >>= 1, factor *= factor) {
      if ((left & 1) != 0) result *= factor;
    }
    return result;
  } else {
    return std::pow(base, exponent);
  }
}

template <class T>
T lesser(T a, T b) {
  return a < b || std::isnan(a) ? a : b;
}

template <class T>
T greater(T a, T b) {
  return a > b || std::isnan(a) ? a : b;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double normalCdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double normalPdf(double x) { return kNormalPeak * std::exp(-x * x / 2); }

/// The share of `g` that goes to an operand which beats `loser`: all, none, or half at a tie.
Value share(Value g, Value winner, Value loser) {
  return select(winner < loser, 0, select(equal(winner, loser), g * 0.5, g));
}

/// Whether `x` is made of powers or has a kink, as a variance or a squared distance is, so that it
/// is flat where it is 0. A root of it then has the slope 0 there, as a norm has at the origin.
bool isFlatAtZero(Value x, int depth = 12) {
  using enum Scalar;
  const Node& node = x.node();
  if (depth-- == 0 || node.inputs().empty()) return false;
  const auto isFlat = [=](Value operand) { return isFlatAtZero(operand, depth); };
  if (node.is(kMoments)) return x.index() == 1;
  if (!node.op().scalar) {
    return (isStridedView(node) || node.is(kReshape) || node.is(kSum) || node.is(kSumPool) ||
            node.is(kTag)) &&
           isFlat(x.operand(0));
  }
  switch (*node.op().scalar) {
    case pow:
    case abs:
    case relu:
    case max:
    case clamp: return true;
    case cast:
    case div: return isFlat(x.operand(0));
    case add: return isFlat(x.operand(0)) && isFlat(x.operand(1));
    case mul: return x.operand(0) == x.operand(1) || isFlat(x.operand(0)) || isFlat(x.operand(1));
    case select: return isFlat(x.operand(1)) || isFlat(x.operand(2));
    default: return false;
  }
}

Value sqrtGradient(Value g, Value x) {
  if (!isFlatAtZero(x)) return g / (2 * sqrt(x));
  return select(equal(x, 0), 0, g / (2 * sqrt(select(equal(x, 0), 1, x))));
}

// Where the general formula gives 0 times infinity, these are 0, as in PyTorch.
Values powGradient(Value g, Value a, Value b) {
  const bool mayBeRoot = uniformValue(b).value_or(0) < 1 && isFlatAtZero(a);
  const Value isLevel = mayBeRoot ? equal(b, 0) | (equal(a, 0) & (b > 0) & (b < 1)) : equal(b, 0);
  return {select(isLevel, 0, g * b * pow(mayBeRoot ? select(isLevel, 1, a) : a, b - 1)),
          select(equal(a, 0) & (b >= 0), 0, g * pow(a, b) * log(a))};
}

// At the origin it is 0, as in PyTorch.
Values atan2Gradient(Value g, Value a, Value b) {
  const Value squares = select(equal(a, 0) & equal(b, 0), 1, a * a + b * b);
  return {g * b / squares, -g * a / squares};
}

Values clampGradient(Value g, Value x, Value low, Value high) {
  return {select(x >= low, select(x <= high, g, 0), 0), select((x < low) & (low < high), g, 0),
          select((x > high) | (low > high), g, 0)};
}

std::vector<ScalarRow> makeTable() {
  using S = Scalar;
  // clang-format off
  return {
    any(S::cast, "cast", [](auto x) { return x; },
        gradient("CastGradOp", [](Value g, Value x) { return cast(g, x.dtype()); })),
    any(S::neg, "neg", [](auto x) { return -wrap(x); },
        gradient("NegGradOp", [](Value g, Value) { return -g; })),
    any(S::abs, "abs", [](auto x) { return std::signbit(x) ? -wrap(x) : wrap(x); },
        gradient("AbsGradOp", [](Value g, Value x) { return g * sign(x); })),
    any(S::sign, "sign", []<class T>(T x) { return x > 0 ? T(1) : negative(x) ? T(-1) : x; }),
    real(S::floor, "floor", [](double x) { return std::floor(x); }),
    real(S::ceil, "ceil", [](double x) { return std::ceil(x); }),
    real(S::round, "round", [](double x) { return std::nearbyint(x); }),
    real(S::sqrt, "sqrt", [](double x) { return std::sqrt(x); },
         gradient("SqrtGradOp", [](Value g, Value x) { return sqrtGradient(g, x); })),
    real(S::exp, "exp", [](double x) { return std::exp(x); },
         gradient("ExpGradOp", [](Value g, Value x) { return g * exp(x); })),
    real(S::expm1, "expm1", [](double x) { return std::expm1(x); },
         gradient("Expm1GradOp", [](Value g, Value x) { return g * exp(x); })),
    real(S::log, "log", [](double x) { return std::log(x); },
         gradient("LogGradOp", [](Value g, Value x) { return g / x; })),
    real(S::log1p, "log1p", [](double x) { return std::log1p(x); },
         gradient("Log1pGradOp", [](Value g, Value x) { return g / (x + 1); })),
    real(S::sin, "sin", [](double x) { return std::sin(x); },
         gradient("SinGradOp", [](Value g, Value x) { return g * cos(x); })),
    real(S::cos, "cos", [](double x) { return std::cos(x); },
         gradient("CosGradOp", [](Value g, Value x) { return -g * sin(x); })),
    real(S::tan, "tan", [](double x) { return std::tan(x); },
         gradient("TanGradOp", [](Value g, Value x) { return g / square(cos(x)); })),
    real(S::asin, "asin", [](double x) { return std::asin(x); },
         gradient("AsinGradOp", [](Value g, Value x) { return g / sqrt(1 - x * x); })),
    real(S::acos, "acos", [](double x) { return std::acos(x); },
         gradient("AcosGradOp", [](Value g, Value x) { return -g / sqrt(1 - x * x); })),
    real(S::atan, "atan", [](double x) { return std::atan(x); },
         gradient("AtanGradOp", [](Value g, Value x) { return g / (1 + x * x); })),
    real(S::sinh, "sinh", [](double x) { return std::sinh(x); },
         gradient("SinhGradOp", [](Value g, Value x) { return g * apply(S::cosh, {x}); })),
    real(S::cosh, "cosh", [](double x) { return std::cosh(x); },
         gradient("CoshGradOp", [](Value g, Value x) { return g * apply(S::sinh, {x}); })),
    real(S::tanh, "tanh", [](double x) { return std::tanh(x); },
         gradient("TanhGradOp", [](Value g, Value x) { return g * (1 - square(tanh(x))); })),
    real(S::asinh, "asinh", [](double x) { return std::asinh(x); },
         gradient("AsinhGradOp", [](Value g, Value x) { return g / sqrt(x * x + 1); })),
    real(S::acosh, "acosh", [](double x) { return std::acosh(x); },
         gradient("AcoshGradOp", [](Value g, Value x) { return g / sqrt(x * x - 1); })),
    real(S::atanh, "atanh", [](double x) { return std::atanh(x); },
         gradient("AtanhGradOp", [](Value g, Value x) { return g / (1 - x * x); })),
    real(S::erf, "erf", [](double x) { return std::erf(x); },
         gradient("ErfGradOp", [](Value g, Value x) { return g * kTwoOverRootPi * exp(-x * x); })),
    real(S::sigmoid, "sigmoid", [](double x) { return logistic(x); },
         gradient("SigmoidGradOp", [](Value g, Value x) {
           return g * sigmoid(x) * (1 - sigmoid(x)); })),
    // The mask comes from the result, which is kept for the next layer anyway.
    any(S::relu, "relu", []<class T>(T x) { return greater<T>(x, 0); },
        gradient("ReluGradOp", [](Value g, Value x) { return select(relu(x) > 0, g, 0); })),
    real(S::silu, "silu", [](double x) { return x * logistic(x); },
         gradient("SiluGradOp", [](Value g, Value x) {
           return g * sigmoid(x) * (1 + x * (1 - sigmoid(x))); })),
    real(S::gelu, "gelu", [](double x) { return x * normalCdf(x); },
         gradient("GeluGradOp", [](Value g, Value x) { return g * apply(S::geluSlope, {x}); })),
    real(S::geluSlope, "gelu_slope", [](double x) { return normalCdf(x) + x * normalPdf(x); },
         gradient("GeluSlopeGradOp", [](Value g, Value x) {
           return g * kNormalPeak * exp(x * x * -0.5) * (2 - x * x); })),
    real(S::isNan, "is_nan", [](double x) { return std::isnan(x); }),
    real(S::isInf, "is_inf", [](double x) { return std::isinf(x); }),
    bits(S::bitNot, "not", [](auto x) { return ~x; }),

    any(S::add, "add", [](auto a, auto b) { return wrap(a) + wrap(b); },
        gradient("AddGradOp", [](Value g, Value, Value) { return Values{g, g}; })),
    any(S::sub, "sub", [](auto a, auto b) { return wrap(a) - wrap(b); },
        gradient("SubGradOp", [](Value g, Value, Value) { return Values{g, -g}; })),
    any(S::mul, "mul", [](auto a, auto b) { return wrap(a) * wrap(b); },
        gradient("MulGradOp", [](Value g, Value a, Value b) { return Values{g * b, g * a}; })),
    any(S::div, "div", [](auto a, auto b) { return divide(a, b); },
        gradient("DivGradOp", [](Value g, Value a, Value b) {
          return Values{g / b, -(g / b * (a / b))}; })),
    any(S::pow, "pow", [](auto a, auto b) { return power(a, b); },
        gradient("PowGradOp", [](Value g, Value a, Value b) { return powGradient(g, a, b); })),
    any(S::min, "min", [](auto a, auto b) { return lesser(a, b); },
        gradient("MinGradOp", [](Value g, Value a, Value b) {
          return Values{share(g, b, a), share(g, a, b)}; })),
    any(S::max, "max", [](auto a, auto b) { return greater(a, b); },
        gradient("MaxGradOp", [](Value g, Value a, Value b) {
          return Values{share(g, a, b), share(g, b, a)}; })),
    any(S::fmod, "fmod", [](auto a, auto b) { return truncatedRemainder(a, b); },
        gradient("FmodGradOp", [](Value g, Value a, Value b) {
          return Values{g, -g * sign(a / b) * floor(abs(a / b))}; })),
    any(S::mod, "mod", [](auto a, auto b) { return flooredRemainder(a, b); },
        gradient("ModGradOp", [](Value g, Value a, Value b) {
          return Values{g, -g * floor(a / b)}; })),
    real(S::atan2, "atan2", [](double a, double b) { return std::atan2(a, b); },
         gradient("Atan2GradOp", [](Value g, Value a, Value b) {
           return atan2Gradient(g, a, b); })),
    any(S::equal, "equal", [](auto a, auto b) { return a == b; }),
    any(S::less, "less", [](auto a, auto b) { return a < b; }),
    any(S::lessEqual, "less_equal", [](auto a, auto b) { return a <= b; }),
    bits(S::bitAnd, "and", [](auto a, auto b) { return a & b; }),
    bits(S::bitOr, "or", [](auto a, auto b) { return a | b; }),
    bits(S::bitXor, "xor", [](auto a, auto b) { return a ^ b; }),
    bits(S::shiftLeft, "shift_left", [](auto a, auto b) {
      return wrap(b) < 64 ? wrap(a) << b : 0; }),
    bits(S::shiftRight, "shift_right", [](auto a, auto b) {
      return wrap(b) < 64 ? a >> b : a >> 63 >> 1; }),

    any(S::select, "select", [](auto a, auto b, auto c) { return a != 0 ? b : c; },
        gradient("SelectGradOp", [](Value g, Value chosen, Value, Value) {
          return Values{{}, select(chosen, g, 0), select(chosen, 0, g)}; })),
    any(S::clamp, "clamp", [](auto x, auto low, auto high) {
          return lesser(greater(x, low), high); },
        gradient("ClampGradOp", [](Value g, Value x, Value low, Value high) {
          return clampGradient(g, x, low, high); })),
  };
  // clang-format on
}

}  // namespace

std::span<const ScalarRow> scalarTable() {
  static const std::vector<ScalarRow> table = makeTable();
  return table;
}

}  // namespace regrad::ops
