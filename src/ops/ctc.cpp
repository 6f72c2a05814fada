#include "ops/ctc.hpp"

#include "ops/ops.hpp"

// A path moves through the 2 S + 1 states blank, label 0, blank, label 1, ..., blank. At each frame
// it stays, advances by one, or skips the blank between two labels that differ.

namespace regrad::ops {
namespace {

/// Stands for the logarithm of 0. Minus infinity would make NaN of differences and gradients.
constexpr double kImpossible = -1e30;

/// Any shift gives the same function, so the one that prevents overflow needs no gradient.
Value logSumExp(Value a, Value b, Value c) {
  const Value shift = stopGradient(maximum(maximum(a, b), c));
  return shift + log(exp(a - shift) + exp(b - shift) + exp(c - shift));
}

/// As int64 [N, 1].
Value checkedLengths(Value given, Dim samples, Dim most, const std::string& what) {
  const Value lengths = cast(expectShape(given, {samples}, "the " + what + "s"), DType::int64);
  const Value valid = (lengths >= 0) & (lengths <= numberLike(lengths, most));
  return unsqueeze(check(lengths, valid, "the " + what + " {} is out of range"), {1});
}

/// The class that each state emits, [N, 2 S + 1].
Value classesOfStates(Value targets, Value lengths, Dim classes, int64_t blank) {
  const Value counted = iota(targets.graph(), targets.dim(1), 1, 2) < lengths;
  const Value labels = select(counted, cast(targets, DType::int64), blank);
  const Value valid = (labels >= 0) & (labels < numberLike(labels, classes));
  const Value checked = check(labels, valid, "the label {} is out of range");
  return pad(checked - blank, {0, 1}, {targets.dim(0), targets.dim(1) * 2 + 1}, {1, 2}) + blank;
}

/// `x` [N, states], after two columns of `fill`.
Value withMargin(Value x, double fill) {
  return concat({full(x.graph(), {x.dim(0), 2}, fill, x.dtype()), x}, 1);
}

}  // namespace

Value ctcLoss(Value logProbs, Value targets, Value inputLengths, Value targetLengths,
              int64_t blank) {
  if (!isFloat(logProbs.dtype()) || logProbs.rank() != 3 || !isInteger(targets.dtype()) ||
      targets.rank() != 2 || !mayEqual(targets.dim(0), logProbs.dim(1))) {
    fail("CTC takes log-probabilities [T, N, C] and integer targets [N, S], not {} and {}",
         toString(logProbs.type()), toString(targets.type()));
  }
  const Dim frames = logProbs.dim(0), samples = logProbs.dim(1), classes = logProbs.dim(2);
  require(blank >= 0 && (!classes.isStatic() || blank < classes.get()),
          "the blank {} is not one of the classes", blank);
  Graph& graph = logProbs.graph();
  const DType dtype = logProbs.dtype() == DType::float64 ? DType::float64 : DType::float32;
  const Value heard = checkedLengths(inputLengths, samples, frames, "input length");
  const Value spelled = checkedLengths(targetLengths, samples, targets.dim(1), "target length");
  targets = expectShape(targets, {samples, targets.dim(1)}, "the targets");

  const Value emits = classesOfStates(targets, spelled, classes, blank);
  const Dim states = emits.dim(1);
  const Value repeats = equal(emits, sliceAxis(withMargin(emits, -1), 1, 0, states));
  const Value skipCost = cast(repeats, dtype) * kImpossible;
  const Value active = iota(graph, frames, 0, 3) < heard;
  const Value picked = gather(logProbs, broadcast(emits, {frames, samples, states}), 2);
  const Value emitted = maximum(select(active, cast(picked, dtype), 0), kImpossible);

  // The log-probability of being in each state after each frame.
  const Value state = iota(graph, states, 1, 2);
  Value alpha = broadcast(cast(state > 0, dtype) * kImpossible, {samples, states});
  for (int64_t t = 0, end = frames.get(); t < end; ++t) {
    const auto now = [&](Value x) { return squeeze(sliceAxis(x, 0, t, 1), {0}); };
    const Value before = withMargin(alpha, kImpossible);
    const Value reached = logSumExp(alpha, sliceAxis(before, 1, 1, states),
                                    sliceAxis(before, 1, 0, states) + skipCost);
    alpha = select(now(active), reached + now(emitted), alpha);
  }

  // A path ends at the last label, or at the blank after it.
  const auto ending = [&](int64_t at) {
    return gather(withMargin(alpha, kImpossible), spelled * 2 + at, 1);
  };
  const Value total = logSumExp(ending(1), ending(2), graph.scalar(kImpossible, dtype));
  const Value loss =
      select(total < kImpossible / 2, std::numeric_limits<double>::infinity(), -total);
  return cast(squeeze(loss, {1}), logProbs.dtype());
}

}  // namespace regrad::ops
