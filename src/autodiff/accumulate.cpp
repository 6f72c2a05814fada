#include "autodiff/accumulate.hpp"

#include <map>

#include "ops/ops.hpp"

namespace regrad::autodiff {
namespace {

/// A gradient that is zero outside one stretch of an axis, the first that a plain slice cuts.
struct Stretch {
  Value padded;
  int64_t axis;
  int64_t start;
  int64_t end;
};

std::optional<Stretch> asStretch(Value part) {
  if (!part.is(ops::kPad) || part.node().ints("steps") != Ints(part.rank(), 1)) return std::nullopt;
  const Value inner = part.operand(0);
  for (int64_t axis = 0; axis < part.rank(); ++axis) {
    if (inner.dim(axis) == part.dim(axis)) continue;
    const Dim start = part.node().dims()[axis];
    if (!isStatic({start, inner.dim(axis)})) return std::nullopt;
    return Stretch{part, axis, start.get(), start.get() + inner.dim(axis).get()};
  }
  return std::nullopt;
}

/// What lies within the stretch, which may be padded on later axes.
Value contentsOf(const Stretch& stretch) {
  Shape starts = stretch.padded.node().dims(0, 2), sizes = stretch.padded.shape();
  starts[stretch.axis] = 0;
  sizes[stretch.axis] = stretch.end - stretch.start;
  const Value inner = stretch.padded.operand(0);
  return inner.shape() == sizes ? inner : ops::pad(inner, starts, sizes, Ints(sizes.size(), 1));
}

/// Joins stretches of one axis that are the same or do not overlap, and hands the others back in
/// `terms`.
Value join(std::vector<Stretch> stretches, Values& terms) {
  std::ranges::stable_sort(stretches, {}, &Stretch::start);
  const Value whole = stretches[0].padded;
  const int64_t axis = stretches[0].axis;
  Values pieces;
  int64_t filled = 0;
  const auto fillUpTo = [&](Dim end) {
    if (end == filled) return;
    Shape gap = whole.shape();
    gap[axis] = end - filled;
    pieces.push_back(ops::full(whole.graph(), gap, 0, whole.dtype()));
  };
  for (auto stretch = stretches.begin(); stretch != stretches.end();) {
    if (stretch->start < filled) {
      terms.push_back(stretch++->padded);
      continue;
    }
    const int64_t start = stretch->start;
    fillUpTo(start);
    filled = stretch->end;
    Values same;
    for (; stretch != stretches.end() && stretch->start == start && stretch->end == filled;
         ++stretch)
      same.push_back(contentsOf(*stretch));
    pieces.push_back(accumulate(same));
  }
  fillUpTo(whole.dim(axis));
  return ops::concat(pieces, axis);
}

}  // namespace

// A tensor cut into n slices gets n gradients, each padded to the full size. Adding those would
// cost n times that size, so they are joined side by side instead.
Value accumulate(const Values& parts) {
  Values terms;
  std::map<int64_t, std::vector<Stretch>> byAxis;
  for (const Value part : parts) {
    if (const std::optional<Stretch> stretch = asStretch(part)) {
      byAxis[stretch->axis].push_back(*stretch);
    } else {
      terms.push_back(part);
    }
  }
  for (const auto& [axis, stretches] : byAxis) {
    const Value joined = stretches.size() == 1 ? stretches[0].padded : join(stretches, terms);
    terms.push_back(joined);
  }
  Value total = terms.at(0);
  for (size_t i = 1; i < terms.size(); ++i) total = total + terms[i];
  return total;
}

}  // namespace regrad::autodiff
