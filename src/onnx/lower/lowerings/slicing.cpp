#include "onnx/lower/lowerings/elements.hpp"
#include "onnx/lower/lowerings/joining.hpp"

namespace regrad::onnx {
namespace {

/// No axis is longer than this, so bounds and steps can be cut to it before they are added to.
constexpr int64_t kLongestAxis = int64_t{1} << 48;

Dim clampDim(Dim dim, Dim low, Dim high) { return minDim(maxDim(dim, low), high); }

/// A Slice's start or end as a position in [low, high]; a negative one counts from the end.
Dim position(Dim bound, Dim size, Dim low, Dim high) {
  if (bound == 0) return 0;
  if (bound.isStatic() && bound.get() >= kLongestAxis) return high;
  if (bound.isStatic() && bound.get() <= -kLongestAxis) return low;
  return clampDim(ifLess(bound, 0, bound + size, bound), low, high);
}

Value sliceOp(const OnnxNode& node) {
  const Value x = node.input(0);
  const Shape begins = *node.list("starts", 1);
  const Shape ends = *node.list("ends", 2);
  const Ints axes = node.axes(3, x.rank()).value_or(sequence(0, std::ssize(begins)));
  const Ints strides = sizesOf(node.list("steps", 4).value_or(Shape(begins.size(), 1)));
  require(ends.size() == begins.size() && axes.size() == begins.size() &&
              strides.size() == begins.size(),
          "it has {} starts, {} ends, {} axes and {} steps", begins.size(), ends.size(),
          axes.size(), strides.size());

  Shape starts(x.rank(), 0);
  Shape sizes = x.shape();
  Ints steps(x.rank(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim n = x.dim(axes[i]);
    const int64_t longest = n.isStatic() ? n.get() + 2 : kLongestAxis;
    const int64_t step = std::clamp(strides[i], -longest, longest);
    require(step != 0, "a step must not be 0");
    const Dim last = step > 0 ? n : n - 1;
    const Dim start = position(begins[i], n, 0, last);
    const Dim end = position(ends[i], n, step > 0 ? 0 : -1, last);
    const Dim distance = step > 0 ? end - start : minDim(start, last) - end;
    starts[axes[i]] = maxDim(start, 0);
    sizes[axes[i]] = ceilDivide(maxDim(distance, 0), std::abs(step));
    steps[axes[i]] = step;
  }
  return slice(x, starts, sizes, steps);
}

Value concatOp(const OnnxNode& node) { return joinParts(node.inputs(), node.integer("axis", 1)); }

/// Equal parts; from opset 18 the last may be shorter.
Shape equalParts(const OnnxNode& node, Dim size) {
  const int64_t count = node.outputCount();
  require(node.integer("num_outputs", count) == count, "num_outputs is {}, but it has {} outputs",
          node.integer("num_outputs"), count);
  Shape parts(count, ceilDivide(size, count));
  if (node.opset() >= 18) parts.back() = size - parts[0] * (count - 1);
  return parts;
}

Values split(const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = node.axis(0);
  // Opset 1 gives the sizes the floating type of the data.
  Shape sizes = node.opset() < 2 && node.input(1) ? elementsOf(cast(node.input(1), DType::int64))
                                                  : node.list("split", 1).value_or(Shape());
  if (sizes.empty()) sizes = equalParts(node, x.dim(axis));
  require(std::ssize(sizes) == node.outputCount(), "it has {} sizes for {} outputs", sizes.size(),
          node.outputCount());
  Dim total = 0;
  for (const Dim size : sizes) total = total + size;
  if (!mayEqual(total, x.dim(axis))) {
    fail("parts of {} do not add up to axis {} of {}", toString(sizes), axis, toString(x.shape()));
  }
  Values parts;
  for (Dim start = 0; const Dim size : sizes) {
    parts.push_back(sliceAxis(x, axis, start, size));
    start = start + size;
  }
  return parts;
}

/// How much to add at each end of each axis. A negative amount removes.
struct Margins {
  explicit Margins(int64_t rank) : before(rank, 0), after(rank, 0) {}
  Shape before;
  Shape after;
};

/// Applies the negative margins, and leaves the others in `margins`. One that removes more than
/// there is takes the rest from the other end's.
Value crop(Value x, Margins& margins) {
  Shape starts;
  Shape sizes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    Dim& before = margins.before[axis];
    Dim& after = margins.after[axis];
    const Dim size = x.dim(axis), whole = size + before + after;
    if (whole.isStatic() && whole.get() < 0) {
      fail("the pads remove more than axis {} of {} has", axis, toString(x.shape()));
    }
    const Dim removed = Dim(0) - minDim(before, 0) - minDim(after, 0);
    starts.push_back(minDim(Dim(0) - minDim(before, 0), size));
    sizes.push_back(removed == 0 ? size : maxDim(size - removed, 0));
    before = removed == 0 ? before : clampDim(before, 0, whole);
    after = removed == 0 ? after : whole - before - sizes.back();
  }
  return slice(x, starts, sizes, Ints(x.rank(), 1));
}

Value padWithValue(Value x, const Margins& margins, Value fill) {
  Shape sizes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    sizes.push_back(x.dim(axis) + margins.before[axis] + margins.after[axis]);
  }
  const auto padded = [&](Value v) { return pad(v, margins.before, sizes, Ints(x.rank(), 1)); };
  if (!fill || uniformValue(fill) == 0.0) return padded(x);
  return choose(padded(full(x.graph(), x.shape(), 1, DType::boolean)), padded(x), fill);
}

enum class PadMode { constant, reflect, edge, wrap };

/// The element of an axis of `size` that stands at each of `positions`, which pass its ends.
Value padSource(Value positions, Dim size, PadMode mode) {
  const auto number = [&](Dim dim) { return numberLike(positions, dim); };
  if (mode == PadMode::edge) return maximum(minimum(positions, number(size - 1)), 0);
  const Value period = number(maxDim(mode == PadMode::wrap ? size : (size - 1) * 2, 1));
  const Value phase = apply(Scalar::mod, {positions, period});
  return mode == PadMode::wrap ? phase : minimum(phase, period - phase);
}

Value padOp(const OnnxNode& node) {
  const int64_t rank = node.input(0).rank();
  const Shape pads = *node.list(node.opset() < 2 ? "paddings" : "pads", 1);
  const Ints axes = node.axes(3, rank).value_or(sequence(0, rank));
  require(pads.size() == 2 * axes.size(), "it has {} pads for {} axes", pads.size(), axes.size());
  Margins margins(rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    margins.before[axes[i]] = pads[i];
    margins.after[axes[i]] = pads[axes.size() + i];
  }
  Value x = crop(node.input(0), margins);

  // ONNX Runtime takes "wrap" in every opset, and PyTorch's exporter counts on that.
  const PadMode mode{node.choice("mode", {"constant", "reflect", "edge", "wrap"})};
  if (mode == PadMode::constant) {
    const Value fill = node.has("value") ? node.graph().scalar(node.real("value"), x.dtype())
                                         : node.scalarInput(2);
    return padWithValue(x, margins, fill);
  }
  for (const int64_t axis : axes) {
    const Dim added = margins.before[axis] + margins.after[axis];
    if (added == 0) continue;
    const Value places = iota(node.graph(), x.dim(axis) + added, axis, rank);
    const Value positions = places - numberLike(places, margins.before[axis]);
    x = gather(x, padSource(positions, x.dim(axis), mode), axis);
  }
  return x;
}

/// An odd element goes to the end, whether it is added or removed.
Value centerCropPad(const OnnxNode& node) {
  const Value x = node.input(0);
  const Shape target = *node.list("shape", 1);
  const Ints axes = node.axes(2, x.rank()).value_or(sequence(0, x.rank()));
  require(target.size() == axes.size(), "it has {} sizes for {} axes", target.size(), axes.size());
  Margins margins(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim added = target[i] - x.dim(axes[i]);
    margins.before[axes[i]] = ifLess(added, 0, ceilDivide(added, 2), floorDiv(added, 2));
    margins.after[axes[i]] = added - margins.before[axes[i]];
  }
  const Value cropped = crop(x, margins);
  return padWithValue(cropped, margins, {});
}

Value trilu(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 2);
  const Value diagonal = iota(node.graph(), x.dim(-1), 1, 2) - iota(node.graph(), x.dim(-2), 0, 2);
  const Operand k = node.input(1) ? Operand(node.scalarInput(1)) : 0;
  const Value kept = node.flag("upper", true) ? diagonal >= k : diagonal <= k;
  return choose(kept, x, zeroLike(x));
}

constexpr Op kOps[] = {
    {"Slice", {1, 10}, sliceOp, "T | T: all string", "starts:ints! ends:ints! axes:ints"},
    {"Slice", 10, sliceOp, "T I I I? I? | T: all string bf16@13 narrow@19 | I: index"},
    {"DynamicSlice", {1, 10}, sliceOp, "T I I I? | T: all string | I: index"},
    {"Concat", 1, concatOp, "T* | T: all string bf16@13 narrow@19", "axis:int<4 axis:int!@4"},
    {"Split", {1, 2}, split, "T T? -> * | T: floats", "axis:int split:ints"},
    {"Split", 2, split, "T int64?@13 -> * | T: all string bf16@13 narrow@19",
     "axis:int split:ints<13 num_outputs:int@18"},
    {"Pad", {1, 11}, padOp, "floats", "paddings:ints!<2 pads:ints!@2 mode:string value:float"},
    {"Pad", 11, padOp, "T int64 T? index?@18 | T: numbers bool@13 string@13 bf16@13 narrow@21",
     "mode:string"},
    {"CenterCropPad", 18, centerCropPad, "T index | T: all string bf16", "axes:ints"},
    {"Trilu", 14, trilu, "T int64? | T: all string bf16", "upper:int"},
};

}  // namespace

OpTable slicingOps() { return kOps; }

}  // namespace regrad::onnx
