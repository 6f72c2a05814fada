#include <numbers>

#include "patterns/attention.hpp"
#include "patterns/match.hpp"
#include "patterns/tables.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

/// A value as a number times other values, in whichever order an exporter multiplied them.
struct Product {
  explicit Product(Value value) { add(value, 2); }
  double coefficient = 1;
  Values factors;

 private:
  void add(Value value, int depth) {
    const std::optional<double> divisor =
        isScalar(value, Scalar::div) ? uniformValue(value.operand(1)) : std::nullopt;
    if (const std::optional<double> number = uniformValue(value)) {
      coefficient *= *number;
    } else if (depth > 0 && divisor) {
      coefficient /= *divisor;
      add(value.operand(0), depth - 1);
    } else if (depth > 0 && isScalar(value, Scalar::mul)) {
      add(value.operand(0), depth - 1);
      add(value.operand(1), depth - 1);
    } else {
      factors.push_back(value);
    }
  }
};

/// x, where `value` is x + `number`, with that number written to `number`.
Value plusNumber(Value value, double& number) {
  return eitherWay(Scalar::add, value, [&](Value x, Value other) {
    const std::optional<double> known = uniformValue(other);
    number = known.value_or(0);
    return known ? x : Value();
  });
}

struct Mean {
  Value of;
  Ints axes{};
};

/// What `value` is the mean of. That of a 16-bit tensor is taken between casts.
Mean meanOf(Value value) {
  const bool isCast = value && isHalf(value);
  const Value quotient = isCast ? argumentOf(Scalar::cast, value) : value;
  const Value total = argumentOf(Scalar::div, quotient);
  if (!total || !total.is(kSum)) return {};
  const Value x = total.operand(0);
  const Ints& axes = total.node().ints("axes");
  if (quotient.operand(1) != numberLike(x, countOf(permuted(x.shape(), axes)))) return {};
  return {isCast ? argumentOf(Scalar::cast, x) : x, axes};
}

bool isAlongRows(const Mean& mean) { return mean.axes == Ints{mean.of.rank() - 1}; }

// x / 2 * (1 + erf(x / sqrt 2))
Replacement recogniseGelu(const Node& node) {
  const Product whole(node.output());
  if (whole.coefficient != 0.5) return std::nullopt;
  for (size_t i = 0; i < whole.factors.size(); ++i) {
    double one = 0;
    const Value scaled = argumentOf(Scalar::erf, plusNumber(whole.factors[i], one));
    if (!scaled || one != 1 || whole.factors.size() != 2) continue;
    const Value x = whole.factors[1 - i];
    const Product inner(scaled);
    if (inner.factors == Values{x} && isAbout(inner.coefficient, 1 / std::numbers::sqrt2)) {
      return inPlaceOf(node, gelu(x));
    }
  }
  return std::nullopt;
}

// x * sigmoid(x)
Replacement recogniseSilu(const Node& node) {
  return inPlaceOf(node, eitherWay(Scalar::mul, node.output(), [](Value x, Value gate) {
                     return argumentOf(Scalar::sigmoid, gate) == x ? silu(x) : Value();
                   }));
}

// e / sum(e), where e = exp(x - max(x)) or exp(x)
Replacement recogniseSoftmax(const Node& node) {
  const Value total = node.input(1);
  Value x = argumentOf(Scalar::exp, node.input(0));
  if (!x || !total.is(kSum) || total.operand(0) != node.input(0)) return std::nullopt;
  const Ints& axes = total.node().ints("axes");
  if (axes.size() != 1) return std::nullopt;
  const Value unshifted = argumentOf(Scalar::sub, x);
  if (unshifted && x.operand(1).is(kMax) && x.operand(1) == reduceMax(unshifted, axes))
    x = unshifted;
  return softmax(x, axes[0]);
}

/// The normalised `x`, where `deviation` is sqrt(mean(x x) + epsilon).
Value normalized(Value x, Value deviation) {
  double epsilon = 0;
  const Value variance = argumentOf(Scalar::sqrt, deviation);
  const Value bare = plusNumber(variance, epsilon);
  const Mean squares = meanOf(bare ? bare : variance);
  if (argumentOf(Scalar::mul, squares.of) != x || squares.of.operand(1) != x) return {};
  return isAlongRows(squares) ? normalize(x, epsilon, false) : Value();
}

// x / deviation, or x * (1 / deviation)
Replacement recogniseRmsNorm(const Node& node) {
  if (node.op().scalar == Scalar::div) {
    return inPlaceOf(node, normalized(node.input(0), node.input(1)));
  }
  return inPlaceOf(node, eitherWay(Scalar::mul, node.output(), [](Value x, Value inverse) {
                     const Value one = argumentOf(Scalar::div, inverse);
                     return one && isNumber(one, 1) ? normalized(x, inverse.operand(1)) : Value();
                   }));
}

// The RMS norm of x - mean(x)
Replacement recogniseLayerNorm(const Node& node) {
  const Value x = argumentOf(Scalar::sub, node.input(0));
  if (!x) return std::nullopt;
  const Mean centre = meanOf(node.input(0).operand(1));
  if (centre.of != x || !isAlongRows(centre)) return std::nullopt;
  return inPlaceOf(node, normalize(x, node.real("epsilon")));
}

/// `x` computed in float32, where it is a sum or a mean of 16-bit squares, with any numbers added
/// to it or multiplied with it.
Value wideSquares(Value x, int depth = 8) {
  if (depth-- == 0 || x.node().inputs().empty()) return {};
  const Node& node = x.node();
  if (isScalar(x, Scalar::mul) && x.operand(0) == x.operand(1))
    return isHalf(x) ? square(cast(x.operand(0), DType::float32)) : Value();
  if (isScalar(x, Scalar::cast)) {
    const bool keepsRange = isHalf(x.operand(0)) || x.operand(0).dtype() == DType::float32;
    return keepsRange ? wideSquares(x.operand(0), depth) : Value();
  }
  if (!node.is(kSum) && !node.is(kReshape) && !isScalar(x, Scalar::add) &&
      !isScalar(x, Scalar::mul) && !isScalar(x, Scalar::div)) {
    return {};
  }
  Values operands = node.inputs();
  bool holdsSquares = false;
  for (Value& operand : operands) {
    const bool isNumber = operand.node().source() != Node::Source::data;
    operand = isNumber ? cast(operand, DType::float32) : wideSquares(operand, depth);
    if (!operand) return {};
    holdsSquares |= !isNumber;
  }
  return holdsSquares ? node.graph().addLike(node, operands, node.dims())[0] : Value();
}

// A square passes the range of float16 from 256 on, and its root is back within it.
Replacement widenDeviation(const Node& node) {
  Values operands = node.inputs();
  if (!isHalf(node.output()) ||
      (operands.size() == 2 && uniformValue(operands[1]).value_or(1) >= 1))
    return std::nullopt;
  operands.back() = cast(operands.back(), DType::float32);
  operands[0] = wideSquares(node.input(0));
  if (!operands[0]) return std::nullopt;
  return cast(applyLike(node, operands), node.dtype());
}

}  // namespace

std::vector<Pattern> deviations() {
  return {{"WidenDeviation", Pattern::Use::byDefault, rootsOf({Scalar::sqrt, Scalar::pow}),
           widenDeviation, "Takes the root of a sum of 16-bit squares in float32 throughout"}};
}

std::vector<Pattern> recognition() {
  using enum Pattern::Use;
  using S = Scalar;
  return {
      {"RecogniseGelu", byDefault, rootsOf({S::mul, S::div}), recogniseGelu,
       "Finds GELU in its definition by erf"},
      {"RecogniseSilu", byDefault, rootsOf({S::mul}), recogniseSilu, "Finds x * sigmoid(x)"},
      {"RecogniseSoftmax", byDefault, rootsOf({S::div}), recogniseSoftmax,
       "Finds softmax in exponentials divided by their sum"},
      {"RecogniseAttention",
       byDefault,
       {&kMatmul},
       recogniseAttention,
       "Finds attention, which then never holds all of its scores at once"},
      {"RecogniseRmsNorm", byDefault, rootsOf({S::mul, S::div}), recogniseRmsNorm,
       "Finds a division by the root mean square of the last axis"},
      {"RecogniseLayerNorm",
       byDefault,
       {&kNormalize},
       recogniseLayerNorm,
       "Finds layer normalisation in the RMS norm of a centred tensor"},
  };
}

}  // namespace regrad::rewrites
