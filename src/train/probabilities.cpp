#include "train/probabilities.hpp"

#include <algorithm>

#include "ops/quantized.hpp"
#include "patterns/formula.hpp"

namespace regrad::train {
namespace {

using namespace ops;
using rewrites::formulas::Any;
using rewrites::formulas::AnyAxis;

Value wide(Value x) { return x.dtype() == DType::float64 ? x : cast(x, DType::float32); }

bool changesNothing(Value x) {
  return x.is(kTag) || (isScalar(x, Scalar::cast) && isFloat(x.operand(0).dtype()));
}

/// Whether each element is one of its first operand.
bool onlyMoves(Value x) {
  return x.is(kReshape) || x.is(kExpectShape) || x.is(kGather) || isStridedView(x.node());
}

/// `y`, with `f` of its source in the place of that source. Absent where that is.
Value belowMoves(Value y, Value (*f)(Value)) {
  if (changesNothing(y)) return belowMoves(y.operand(0), f);
  if (!onlyMoves(y)) return f(y);
  Values inputs = y.node().inputs();
  inputs[0] = belowMoves(inputs[0], f);
  return inputs[0] ? y.graph().addLike(y.node(), inputs, y.node().dims())[0] : Value();
}

Value sourceOf(Value y) {
  while (changesNothing(y) || onlyMoves(y)) y = y.operand(0);
  return y;
}

/// z, where `p` is the sigmoid of z.
Value behindSigmoid(Value p) {
  if (isScalar(p, Scalar::sigmoid)) return wide(p.operand(0));
  const Any z;
  return match(p, 1 / (exp(z) + 1)) ? -wide(z) : Value();
}

/// Whether a sum of terms for which `wanted` holds is a few steps behind `x`.
bool holdsSum(Value x, const auto& wanted, int steps = 6) {
  if (x.is(kSum) && wanted(sourceOf(x.operand(0)))) return true;
  const auto holds = [&](Value operand) { return holdsSum(operand, wanted, steps - 1); };
  return steps > 0 && std::ranges::any_of(x.node().inputs(), holds);
}

/// The values that a tensor can take, if it is made of probabilities and numbers alone.
struct Range {
  double low = 0, high = 1;
  Probabilities source = Probabilities::none;
};
using MaybeRange = std::optional<Range>;

MaybeRange rangeOf(Value x, int steps);

/// Whether it divides terms by their sum, perhaps with a guard against 0 / 0.
bool isShare(Value x, int steps) {
  if (!isScalar(x, Scalar::div)) return false;
  const Value above = sourceOf(x.operand(0));
  const Value guarded = isScalar(above, Scalar::add) ? sourceOf(above.operand(0)) : above;
  const auto areTerms = [&](Value terms) {
    if (terms == above || terms == guarded) return true;
    return isScalar(terms, Scalar::abs) && sourceOf(terms.operand(0)) == above &&
           rangeOf(above, steps).value_or(Range{-1}).low >= 0;
  };
  return holdsSum(x.operand(1), areTerms, 4);
}

/// Of a function that rises or falls with each operand, and so has its extremes at the corners.
template <class Function>
MaybeRange spanned(const MaybeRange& a, const MaybeRange& b, Function f) {
  if (!a || !b) return std::nullopt;
  const auto [low, high] = std::minmax<double>(
      {f(a->low, b->low), f(a->low, b->high), f(a->high, b->low), f(a->high, b->high)});
  return Range{low, high, std::max(a->source, b->source)};
}

MaybeRange rangeOfScalar(Value x, Scalar function, int steps) {
  const auto of = [&](size_t i) { return rangeOf(x.operand(i), steps); };
  switch (function) {
    case Scalar::add: return spanned(of(0), of(1), std::plus());
    case Scalar::sub: return spanned(of(0), of(1), std::minus());
    case Scalar::mul: return spanned(of(0), of(1), std::multiplies());
    case Scalar::neg: return spanned(Range{0, 0}, of(0), std::minus());
    case Scalar::div:
      return uniformValue(x.operand(1)) ? spanned(of(0), of(1), std::divides()) : std::nullopt;
    case Scalar::min: return spanned(of(0), of(1), std::ranges::min);
    case Scalar::max: return spanned(of(0), of(1), std::ranges::max);
    case Scalar::clamp:
      return spanned(spanned(of(0), of(1), std::ranges::max), of(2), std::ranges::min);
    case Scalar::select: return of(uniformValue(x.operand(1)) ? 2 : 1);  // a guard against NaN
    case Scalar::cast:
    case Scalar::round: return of(0);
    default: return std::nullopt;
  }
}

MaybeRange rangeOf(Value x, int steps) {
  x = sourceOf(x);
  if (const std::optional<double> number = uniformValue(x)) return Range{*number, *number};
  if (steps-- == 0) return std::nullopt;
  if (x.is(kSoftmax) || (isScalar(x, Scalar::exp) && isLogSoftmax(x.operand(0))) ||
      isShare(x, steps)) {
    return Range{.source = Probabilities::shared};
  }
  if (behindSigmoid(x)) return Range{.source = Probabilities::independent};
  if (x.is(kStraightThrough)) return rangeOf(x.operand(0), steps);
  if (x.is(kSum)) {
    Dim terms = 1;
    for (const int64_t axis : x.node().ints("axes")) terms = terms * x.operand(0).dim(axis);
    if (!terms.isStatic()) return std::nullopt;
    const auto count = static_cast<double>(terms.get());
    return spanned(rangeOf(x.operand(0), steps), Range{count, count}, std::multiplies());
  }
  if (x.is(kConcat)) {
    Range all{HUGE_VAL, -HUGE_VAL};
    const Values& parts = x.node().inputs();
    if (const Any p; parts.size() == 2 && match(parts[0], 1 - p) && Value(p) == parts[1])
      all.source = Probabilities::shared;
    for (const Value part : parts) {
      const MaybeRange own = rangeOf(part, steps);
      if (!own) return std::nullopt;
      all = {std::min(all.low, own->low), std::max(all.high, own->high),
             std::max(all.source, own->source)};
    }
    return all;
  }
  const std::optional<Scalar> function = x.node().op().scalar;
  return function ? rangeOfScalar(x, *function, steps) : std::nullopt;
}

}  // namespace

// At 0 the maximum passes half the gradient and the rest none, which is exact.
Value softplus(Value x) { return maximum(x, 0) + log1p(exp(-abs(x))); }

Probabilities probabilitiesIn(Value y) {
  constexpr int kMostSteps = 16;
  constexpr double kRounding = 0.01;  // of 8-bit codes
  const MaybeRange range = isFloat(y.dtype()) ? rangeOf(y, kMostSteps) : std::nullopt;
  const bool fits = range && range->low > -kRounding && range->high < 1 + kRounding;
  return fits ? range->source : Probabilities::none;
}

bool isLogSoftmax(Value y) {
  y = sourceOf(y);
  if (!isScalar(y, Scalar::sub)) return y.is(kLogSoftmax);
  // x - logsumexp(x), however that is kept from overflowing.
  const auto isExponential = [](Value terms) {
    return isScalar(isScalar(terms, Scalar::sub) ? terms.operand(0) : terms, Scalar::exp);
  };
  return holdsSum(y.operand(1), isExponential);
}

bool isLinear(Value y) {
  const auto isProduct = [](Value x) { return sourceOf(x).is(kMatmul) || sourceOf(x).is(kConv); };
  y = sourceOf(y);
  return isProduct(y) ||
         (isScalar(y, Scalar::add) && std::ranges::any_of(y.node().inputs(), isProduct));
}

Value logOf(Value p) {
  return belowMoves(p, [](Value x) {
    constexpr double kLeast = 1e-15;
    const Any z;
    const AnyAxis axis;
    if (x.is(kSoftmax)) return logSoftmax(wide(x.operand(0)), -1);
    if (match(x, exp(z) / sum(exp(z), axis))) return logSoftmax(wide(z), axis);
    if (match(x, exp(z))) return wide(z);
    if (const Value odds = behindSigmoid(x)) return -softplus(-odds);
    if (const Value odds = match(x, 1 - z) ? belowMoves(z, behindSigmoid) : Value())
      return broadcast(-softplus(odds), x.shape());
    if (!x.is(kConcat)) return log(maximum(wide(x), kLeast));
    Values parts;
    for (const Value part : x.node().inputs()) parts.push_back(logOf(part));
    return concat(parts, x.node().integer("axis"));
  });
}

Value logitsOf(Value p) {
  const Value direct =
      belowMoves(p, [](Value x) { return x.is(kSoftmax) ? wide(x.operand(0)) : behindSigmoid(x); });
  return direct ? direct : logOf(p);
}

Value logOddsOf(Value p) {
  const Value direct = belowMoves(p, behindSigmoid);
  return direct ? direct : logOf(p) - logOf(1 - wide(p));
}

}  // namespace regrad::train
