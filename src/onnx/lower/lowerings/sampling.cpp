#include "onnx/lower/lowerings/sampling.hpp"

#include "onnx/lower/lowerings/elements.hpp"
#include "ops/interpolation.hpp"

namespace regrad::onnx {
namespace {

/// Each tap of `pixels`, which number the rows of a table, with each tap of the next axis.
Taps crossed(const Taps& pixels, const Taps& axis, Dim size) {
  Taps all;
  for (const Tap& outer : pixels) {
    for (const Tap& tap : axis) {
      Value inside = (tap.position >= 0) & (tap.position < numberLike(tap.position, size));
      if (tap.counts) inside = inside & tap.counts;
      const Value index = cast(select(inside, tap.position, 0), DType::int64);
      const Value weight = outer.weight && tap.weight ? outer.weight * tap.weight
                           : tap.weight               ? tap.weight
                                                      : outer.weight;
      all.push_back({outer.position * numberLike(index, size) + index, weight,
                     outer.counts ? outer.counts & inside : inside});
    }
  }
  return all;
}

Value blended(Value table, const Taps& taps) {
  Values inputs = {table};
  Shape points;
  for (const Tap& tap : taps) {
    inputs.push_back(select(tap.counts, tap.position, -1));
    inputs.push_back(cast(tap.weight, table.dtype()));
    points = broadcastShapes(points, broadcastShapes(inputs.end()[-2].shape(), tap.weight.shape()));
  }
  for (size_t i = 1; i < inputs.size(); ++i) inputs[i] = broadcast(inputs[i], points);
  return make(kBlendRows, inputs);
}

/// Keys's cubic convolution, with a = -3/4.
Taps cubicTaps(Value coordinate) {
  constexpr double kA = -0.75;
  const Value left = floor(coordinate);
  const Value t = coordinate - left;
  const auto inner = [&](Value d) { return ((kA + 2) * d - (kA + 3)) * d * d + 1; };
  const auto outer = [&](Value d) { return kA * (((d - 5) * d + 8) * d - 4); };
  return {{left - 1, outer(t + 1)},
          {left, inner(t)},
          {left + 1, inner(1 - t)},
          {left + 2, outer(2 - t)}};
}

enum class Filter { linear, nearest, cubic };
enum class Padding { zeros, border, reflection };

/// The mirrors stand on the outer pixels if `aligned`, and else on their outer edges.
Value reflected(Value position, Value size, bool aligned) {
  const Value period = maximum(2 * (aligned ? size - 1 : size), 1);
  const Value phase = apply(Scalar::mod, {position, period});
  return minimum(phase, period - phase - (aligned ? 0 : 1));
}

/// The taps for coordinates that run from -1 to 1 over an axis of `pixels`.
Taps gridTaps(const OnnxNode& node, Filter filter, Value unit, Dim pixels) {
  const Padding padding{node.choice("padding_mode", {"zeros", "border", "reflection"})};
  const bool aligned = node.flag("align_corners");
  const Value size = numberLike(unit, pixels);
  Value at = aligned ? (unit + 1) / 2 * (size - 1) : ((unit + 1) * size - 1) / 2;
  // Farther out nothing changes, and an infinite coordinate would have no fraction.
  if (padding != Padding::reflection) at = clamp(at, -3, size + 2);
  Taps taps = filter == Filter::nearest  ? Taps{{round(at)}}
              : filter == Filter::linear ? linearTaps(at)
                                         : cubicTaps(at);
  for (Tap& tap : taps) {
    if (padding == Padding::border) tap.position = clamp(tap.position, 0, size - 1);
    if (padding == Padding::reflection) tap.position = reflected(tap.position, size, aligned);
  }
  return taps;
}

/// Exporters went on writing the names of opset 16, so both sets are taken.
Filter filterOf(const OnnxNode& node) {
  if (node.text("mode") == "bilinear") return Filter::linear;
  if (node.text("mode") == "bicubic") return Filter::cubic;
  return Filter{node.choice("mode", {"linear", "nearest", "cubic"})};
}

Value gridSample(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 3);
  requireRank("the grid", node.input(1), x.rank(), x.rank());
  const int64_t spatial = x.rank() - 2;
  const Shape points = joined({x.dim(0)}, subShape(node.input(1).shape(), 1, spatial + 1));
  const Value grid = widened(expectShape(node.input(1), joined(points, {spatial}), "the grid"));
  const Filter filter = filterOf(node);
  require(filter == Filter::nearest || x.dtype() != DType::string,
          "strings cannot be interpolated");

  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < spatial; ++axis) {
    // The grid lists the last axis first.
    const Value unit = reshape(sliceAxis(grid, -1, spatial - 1 - axis, 1), points);
    axes.push_back(gridTaps(node, filter, unit, x.dim(2 + axis)));
  }
  const Value image = iota(node.graph(), x.dim(0), 0, spatial + 1);
  const Value y = channelsFirst(sample(filter == Filter::nearest ? x : asReal(x), image, axes));
  return cast(y, x.dtype());
}

Value affineGrid(const OnnxNode& node) {
  const Shape size = *node.list("size", 1);
  const int64_t spatial = std::ssize(size) - 2;
  require(spatial == 2 || spatial == 3, "'size' must have 4 or 5 elements, not {}", size.size());
  const Value theta = widened(expectShape(node.input(0), {size[0], spatial, spatial + 1}, "theta"));
  const auto column = [&](int64_t i) {
    return reshape(sliceAxis(theta, 2, i, 1),
                   joined(joined({size[0]}, Shape(spatial, 1)), {spatial}));
  };
  Value grid = column(spatial);
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const Dim pixels = size[2 + axis];
    const Value i = cast(iota(node.graph(), pixels, 1 + axis, spatial + 2), theta.dtype());
    const Value unit = node.flag("align_corners") ? 2 * i / numberLike(i, maxDim(pixels - 1, 1)) - 1
                                                  : (2 * i + 1) / numberLike(i, pixels) - 1;
    grid = grid + unit * column(spatial - 1 - axis);
  }
  return cast(grid, node.input(0).dtype());
}

constexpr Op kOps[] = {
    {"GridSample", 16, gridSample, "T G | T: all string bf16@22 | G: floats bf16@22",
     "align_corners:int mode:string padding_mode:string"},
    {"AffineGrid", 20, affineGrid, "T int64 | T: floats bf16", "align_corners:int"},
};

}  // namespace

Taps linearTaps(Value coordinate) {
  const Value left = floor(coordinate);
  const Value t = coordinate - left;
  return {{left, 1 - t}, {left + 1, t}};
}

Value sample(Value x, Value image, const std::vector<Taps>& axes, Scalar combine) {
  // Channels-last, so that a pixel is a row.
  const Value table = flatten(channelsLast(x), x.rank() - 1);
  Taps taps = {{image}};
  for (int64_t i = 0; i < std::ssize(axes); ++i) taps = crossed(taps, axes[i], x.dim(2 + i));
  if (combine == Scalar::add && taps[0].weight) return blended(table, taps);
  Value result;
  for (const Tap& tap : taps) {
    Value term = take(table, tap.position, 0);
    if (tap.weight) term = term * unsqueeze(cast(tap.weight, term.dtype()), {-1});
    term = choose(unsqueeze(tap.counts, {-1}), term, zeroLike(term));
    result = result ? apply(combine, {result, term}) : term;
  }
  return result;
}

OpTable samplingOps() { return kOps; }

}  // namespace regrad::onnx
