#include <numbers>

#include "patterns/attention.hpp"
#include "patterns/formula.hpp"
#include "patterns/match.hpp"
#include "patterns/tables.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;
using formulas::Any, formulas::AnyAxis;

/// The mean of `term` along the last axis. That of a 16-bit tensor is taken between casts.
auto rowMean(const auto& term) {
  return formulas::Formula{[&](Value mean, const auto& then) {
    const Any rows, count;
    const AnyAxis axis;
    const bool found = isHalf(mean.dtype()) ? match(mean, cast(sum(cast(rows), axis) / count))
                                            : match(mean, sum(rows, axis) / count);
    if (!found) return false;
    const Value x = rows;
    return axis == x.rank() - 1 && numberLike(count, x.dim(-1)) == count && term.match(x, then);
  }};
}

Replacement recogniseGelu(const Node& node) {
  using std::numbers::sqrt2;
  const Any x, u;
  if (!match(node.output(), 0.5 * x * (1 + (erf(x / sqrt2) | tanh(u))))) return std::nullopt;
  if (!u.bound) return inPlaceOf(node, gelu(x));
  const double a = kGeluScale, b = kGeluCubic;
  const bool found =
      match(u, (a * (x + b * x * x * x)) | (a * x * (1 + b * x * x)) | (x * (a + a * b * x * x)));
  // What takes its place is one of these forms itself.
  return inPlaceOf(node, found && tanhGelu(x) != node.output() ? tanhGelu(x) : Value());
}

Replacement recogniseSilu(const Node& node) {
  const Any x;
  if (!match(node.output(), x * sigmoid(x))) return std::nullopt;
  return inPlaceOf(node, silu(x));
}

Replacement recogniseSoftmax(const Node& node) {
  const Any x, unshifted;
  const AnyAxis axis;
  if (!match(node.output(), exp(x) / sum(exp(x), axis))) return std::nullopt;
  return softmax(match(x, unshifted - reduceMax(unshifted, axis)) ? unshifted : x, axis);
}

Replacement recogniseRmsNorm(const Node& node) {
  const Any x, variance;
  if (!match(node.output(), (x / sqrt(variance)) | (x * (1 / sqrt(variance))))) return std::nullopt;
  if (match(variance, rowMean(x * x))) return inPlaceOf(node, normalize(x, 0, false));
  return inPlaceOf(node, eitherWay(Scalar::add, variance, [&](Value mean, Value epsilon) {
                     const bool found = uniformValue(epsilon) && match(mean, rowMean(x * x));
                     return found ? normalize(x, *uniformValue(epsilon), false) : Value();
                   }));
}

// The RMS norm of a centred tensor.
Replacement recogniseLayerNorm(const Node& node) {
  const Any x;
  if (!match(node.input(0), x - rowMean(x))) return std::nullopt;
  return inPlaceOf(node, normalize(x, node.real("epsilon")));
}

/// `x` computed in float32, where it is a sum or a mean of 16-bit squares, with any numbers added
/// to it or multiplied with it.
Value wideSquares(Value x, int depth = 8) {
  if (depth-- == 0 || x.node().inputs().empty()) return {};
  const Node& node = x.node();
  if (isScalar(x, Scalar::mul) && x.operand(0) == x.operand(1))
    return isHalf(x.dtype()) ? square(cast(x.operand(0), DType::float32)) : Value();
  if (isScalar(x, Scalar::cast)) {
    const bool keepsRange = isHalf(x.operand(0).dtype()) || x.operand(0).dtype() == DType::float32;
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
  if (!isHalf(node.dtype()) || (operands.size() == 2 && uniformValue(operands[1]).value_or(1) >= 1))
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
       "Finds GELU in its definition by erf, and in its approximation by tanh"},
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
