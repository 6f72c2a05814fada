#include "onnx/lower/lowerings/stable_forms.hpp"

#include <cmath>

#include "onnx/lower/lowerings/activations.hpp"
#include "ops/attention.hpp"

namespace regrad::onnx {
namespace {

/// What `x` was before a cast between floating types.
Value beforeCast(Value x) {
  return isScalar(x, Scalar::cast) && isFloat(x.operand(0).dtype()) ? x.operand(0) : x;
}

/// In a log-softmax that is spelled out, the logarithm is of sum(exp(s)) for s = x - max(x). The
/// greatest term is 1, and would round the small ones away, so log1p stands for it.
Value logOfShiftedSum(Value total) {
  const Value terms = total.is(kSum) ? beforeCast(total.operand(0)) : Value();
  if (!terms || !isScalar(terms, Scalar::exp)) return {};
  const Value s = terms.operand(0);
  const Ints& axes = total.node().ints("axes");
  if (!isScalar(s, Scalar::sub) || s.operand(1) != reduceMax(s.operand(0), axes)) return {};
  const Value greatest = cast(equal(s, 0), widened(s).dtype());
  return log1p(sum(exp(widened(s)) - greatest, axes) + (sum(greatest, axes) - 1));
}

/// p, where `x` is 1 - p or -p + 1.
Value complemented(Value x) {
  const auto isOne = [](Value v) { return uniformValue(v) == 1.0; };
  if (isScalar(x, Scalar::sub) && isOne(x.operand(0))) return x.operand(1);
  for (const size_t i : {0, 1}) {
    if (isScalar(x, Scalar::add) && isOne(x.operand(i)) && isScalar(x.operand(1 - i), Scalar::neg))
      return x.operand(1 - i).operand(0);
  }
  return {};
}

Value logOfSigmoid(Value x) {
  if (isScalar(x, Scalar::sigmoid)) return -softplus(-widened(x.operand(0)));
  const Value p = complemented(x);
  return p && isScalar(p, Scalar::sigmoid) ? -softplus(widened(p.operand(0))) : Value();
}

Value logOfSoftmax(Value x) {
  if (x.is(kSoftmax)) return logSoftmax(x.operand(0), -1);
  if (!x.is(kTranspose) || !x.operand(0).is(kSoftmax)) return {};
  return transpose(logOfSoftmax(x.operand(0)), x.node().ints("perm"));
}

/// a, where `x` is exp(a) in any base, or a positive number.
Value exponentOf(Value x) {
  if (isScalar(x, Scalar::exp)) return widened(x.operand(0));
  const bool isPower = isScalar(x, Scalar::pow);
  const double number = uniformValue(isPower ? x.operand(0) : x).value_or(0);
  if (!(number > 0) || std::isinf(number) || (isPower && number == 1)) return {};
  if (isPower) return widened(x.operand(1)) * std::log(number);
  return x.graph().scalar(std::log(number), widened(x).dtype());
}

Value logOfExponentials(Value x) {
  if (!isScalar(x, Scalar::add)) return {};
  const Value a = exponentOf(x.operand(0)), b = exponentOf(x.operand(1));
  if (!a || !b) return {};
  const Value high = select(a > b, a, b), low = select(a > b, b, a);
  // Two infinities of one sign have no difference.
  return high + log1p(exp(select(isInf(high) & equal(low, high), 0, low - high)));
}

/// Whether `x` is a product of two batches of matrices, perhaps scaled, or with a bias added.
bool holdsScores(Value x, int depth = 6) {
  if (x.is(kMatmul)) return std::min(x.operand(0).rank(), x.operand(1).rank()) >= 3;
  const auto holds = [=](Value operand) { return holdsScores(operand, depth - 1); };
  const std::optional<Scalar> function = x.node().op().scalar;
  const bool keeps = x.is(kReshape) || function == Scalar::cast || function == Scalar::add ||
                     function == Scalar::mul || function == Scalar::div;
  return depth > 0 && keeps && std::ranges::any_of(x.node().inputs(), holds);
}

}  // namespace

Value stableSoftmax(Value x, int64_t axis) {
  const Value total = beforeCast(x);
  if (axis != x.rank() - 1 || !isScalar(total, Scalar::add)) return softmax(x, axis);
  for (const size_t i : {0, 1}) {
    if (holdsScores(total.operand(i)) && bitsOf(x.dtype()) >= bitsOf(total.dtype()))
      return maskedSoftmax(cast(total.operand(i), x.dtype()),
                           cast(total.operand(1 - i), x.dtype()));
  }
  return softmax(x, axis);
}

Value stableLog(Value x) {
  for (const auto form : {logOfShiftedSum, logOfSigmoid, logOfSoftmax, logOfExponentials}) {
    if (const Value found = form(beforeCast(x)))
      return broadcast(cast(found, x.dtype()), x.shape());
  }
  return log(x);
}

// atan(a / b) = atan2(a, b) in the half plane where b is positive, and the sign of a zero counts.
Value stableAtan(Value x) {
  if (!isScalar(x, Scalar::div) || x.operand(1).node().source() != Node::Source::data)
    return apply(Scalar::atan, {x});
  const Value a = widened(x.operand(0)), b = widened(x.operand(1));
  const Value turns = (b < 0) | (1 / b < 0);
  return cast(apply(Scalar::atan2, {select(turns, -a, a), select(turns, -b, b)}), x.dtype());
}

bool hasStableForm(const NodeProto& node, Value result) {
  while (result.is(kTag) || result.is(kReshape)) result = result.operand(0);
  if (node.is("Softmax")) return result.is(kMaskedSoftmax);
  if (node.is("Atan")) return isScalar(beforeCast(result), Scalar::atan2);
  return node.is("Log") && !isScalar(result, Scalar::log) && !result.is(kConstant);
}

}  // namespace regrad::onnx
