#include "onnx/lower/lowerings/sampling.hpp"

#include "onnx/lower/lowerings/elements.hpp"

namespace regrad::onnx {
namespace {

/// Reads whole pixels from a channels-last table, so that each gather copies rows.
struct Sampler {
  Value read(Value row, size_t axis) const {
    if (axis == axes.size()) return take(pixels, row, 0);
    Value result;
    for (const Tap& tap : axes[axis]) {
      Value inside = (tap.position >= 0) & (tap.position < numberLike(tap.position, sizes[axis]));
      if (tap.counts) inside = inside & tap.counts;
      const Value index = cast(select(inside, tap.position, 0), DType::int64);
      Value term = read(row * numberLike(row, sizes[axis]) + index, axis + 1);
      if (tap.weight) term = term * unsqueeze(cast(tap.weight, term.dtype()), {-1});
      term = choose(unsqueeze(inside, {-1}), term, zeroLike(term));
      result = result ? apply(combine, {result, term}) : term;
    }
    return result;
  }

  Value pixels;
  Shape sizes;
  const std::vector<Taps>& axes;
  Scalar combine;
};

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
  const Value pixels = flatten(channelsLast(x), x.rank() - 1);
  return Sampler{pixels, subShape(x.shape(), 2, x.rank()), axes, combine}.read(image, 0);
}

OpTable samplingOps() { return kOps; }

}  // namespace regrad::onnx
