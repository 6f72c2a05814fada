#include "ops/resize.hpp"

#include <cmath>

#include "ir/rewriter.hpp"
#include "ops/interpolation.hpp"
#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

using Filter = Resampling::Filter;
using Coordinates = Resampling::Coordinates;
using Rounding = Resampling::Rounding;

Value element(Value list, int64_t i) {
  return reshape(sliceAxis(reshape(list, {countOf(list.shape())}), 0, i, 1), {});
}

/// 0, 1, ... along `axis` of the node's result, in float32.
Value resultPositions(const Node& node, int64_t axis) {
  const Value positions = iota(node.graph(), node.shape()[axis], axis, node.input(0).rank());
  return cast(positions, DType::float32);
}

/// Whole `positions` along `axis`. Those beyond an end become that end.
Value indicesInto(Value x, Value positions, int64_t axis) {
  const Value indices = cast(positions, DType::int64);
  return maximum(minimum(indices, numberLike(indices, x.dim(axis) - 1)), 0);
}

Value sample(Value x, Value positions, int64_t axis) {
  return gather(x, indicesInto(x, positions, axis), axis);
}

/// Weighted sums need fractions, and more digits than the 16-bit floats have.
Value forWeighing(Value x) {
  return cast(x,
              isFloat(x.dtype()) && x.dtype() != DType::float64 ? DType::float32 : DType::float64);
}

Value fromWeighing(Value y, DType dtype) {
  if (dtype == DType::uint8) y = clamp(y, 0, 255);
  if (dtype == DType::int8) y = clamp(y, -128, 127);
  return cast(isFloat(dtype) ? y : round(y), dtype);
}

/// Resamples one axis of a Resize. Positions are float32, and are divided by the scale, never
/// multiplied by its inverse: at a scale of 1.2f the two send position 18 to different elements.
class AxisResampler {
 public:
  AxisResampler(const Node& node, const Resampling& how, int64_t i)
      : how_(how),
        axis_(how.axes[i]),
        scale_(element(node.input(1), i)),
        in_(numberLike(scale_, node.input(0).dim(axis_))),
        out_(numberLike(scale_, node.shape()[axis_])),
        source_(sourceOf(node, i)) {}

  Value resample(Value x) const {
    return how_.filter == Filter::nearest ? sample(x, rounded(), axis_) : interpolate(x);
  }

  Value isInside() const { return isInside(source_); }

 private:
  Value isInside(Value position) const { return (position >= 0) & (position <= in_ - 1); }

  Value sourceOf(const Node& node, int64_t i) const {
    const Value at = resultPositions(node, axis_);
    const Value halfPixel = (at + 0.5) / scale_ - 0.5;
    const Value gaps = maximum(out_ - 1, 1);
    switch (how_.coordinates) {
      case Coordinates::halfPixel: return halfPixel;
      case Coordinates::halfPixelSymmetric:
        return in_ / 2 * (1 - out_ / (scale_ * in_)) + halfPixel;
      case Coordinates::pytorchHalfPixel: return select(out_ > 1, halfPixel, 0);
      case Coordinates::alignCorners: return at * (in_ - 1) / gaps;
      case Coordinates::asymmetric: return at / scale_;
      case Coordinates::halfPixelForNearest: return (at + 0.5) / scale_;
      case Coordinates::cropAndResize: break;
    }
    const Value start = element(node.input(2), i);
    const Value end = element(node.input(2), std::ssize(how_.axes) + i);
    return select(out_ > 1, start * (in_ - 1) + at * (end - start) * (in_ - 1) / gaps,
                  0.5 * (start + end) * (in_ - 1));
  }

  Value rounded() const {
    const Value below = floor(source_);
    switch (how_.rounding) {
      case Rounding::halfDown: return select(source_ - below > 0.5, below + 1, below);
      case Rounding::halfUp: return select(source_ - below < 0.5, below, below + 1);
      case Rounding::down: return below;
      case Rounding::up: return ceil(source_);
      case Rounding::byScale: break;
    }
    return select(scale_ < 1, ceil(source_), below);
  }

  /// The triangle, or Keys's piecewise cubic, at a distance `d` from its centre.
  Value filter(Value d) const {
    if (how_.filter == Filter::linear) return maximum(1 - d, 0);
    const double a = how_.cubicCoefficient;
    const Value near = ((a + 2) * d - (a + 3)) * d * d + 1;
    return select(d <= 1, near, select(d < 2, a * (d - 1) * square(d - 2), 0));
  }

  Value interpolate(Value x) const {
    // Each tap is a few nodes, and an extreme scale must not make millions of them.
    constexpr double kMostReach = 4096;
    const double squeeze =
        how_.antialias ? std::min(requireConstant(scale_).item<double>(), 1.0) : 1;
    const double reach = std::ceil((how_.filter == Filter::linear ? 1 : 2) / squeeze);
    require(reach >= 1 && reach <= kMostReach, "cannot antialias at a scale of {}", squeeze);

    const auto asRow = [&](Value v) { return reshape(v, {1, source_.dim(axis_)}); };
    Values positions, weights;
    Value total;
    for (auto tap = static_cast<int64_t>(1 - reach); tap <= static_cast<int64_t>(reach); ++tap) {
      const Value position = floor(source_) + tap;
      Value weight = filter(cast(abs(position - source_), x.dtype()) * squeeze);
      if (how_.excludeOutside) weight = select(isInside(position), weight, 0);
      positions.push_back(asRow(indicesInto(x, position, axis_)));
      weights.push_back(asRow(weight));
      total = total ? total + weight : weight;
    }
    const Value result = ops::interpolate(x, concat(positions, 0), concat(weights, 0), axis_);
    if (!how_.antialias && !how_.excludeOutside) return result;
    return result / select(equal(total, 0), 1, total);
  }

  const Resampling& how_;
  int64_t axis_;
  Value scale_;
  Value in_;
  Value out_;
  Value source_;
};

Values expandResize(const Node& node) {
  const Resampling how = resamplingOf(node);
  const bool weighs = how.filter != Filter::nearest;
  Value y = weighs ? forWeighing(node.input(0)) : node.input(0);
  Value inside;
  for (int64_t i = 0; i < std::ssize(how.axes); ++i) {
    const AxisResampler axis(node, how, i);
    y = axis.resample(y);
    if (how.coordinates != Coordinates::cropAndResize) continue;
    inside = inside ? inside & axis.isInside() : axis.isInside();
  }
  if (inside) y = select(inside, y, how.fill);
  return {weighs ? fromWeighing(y, node.dtype()) : y};
}

Values expandUpsample(const Node& node) {
  const bool linear = node.integer("linear") != 0;
  Value y = linear ? forWeighing(node.input(0)) : node.input(0);
  for (int64_t i = 0; const int64_t axis : node.ints("axes")) {
    const Value source = resultPositions(node, axis) / element(node.input(1), i++);
    const Value below = floor(source);
    const Value first = sample(y, below, axis);
    const Value fraction = cast(source - below, y.dtype());
    y = linear ? first * (1 - fraction) + sample(y, below + 1, axis) * fraction : first;
  }
  return {linear ? fromWeighing(y, node.dtype()) : y};
}

Types inferResampled(const Node& node) {
  const Value x = node.input(0);
  const Ints& axes = node.ints("axes");
  require(node.input(1).type() == Type{DType::float32, {std::ssize(axes)}},
          "expected a float32 scale for each of {} axes", axes.size());
  bool fits = std::ssize(node.dims()) == x.rank();
  for (int64_t axis = 0; fits && axis < x.rank(); ++axis) {
    const Dim size = node.dims()[axis];
    fits =
        contains(axes, axis) ? x.dim(axis) != 0 || mayEqual(size, 0) : mayEqual(size, x.dim(axis));
  }
  if (!fits) fail("cannot resize {} to {}", toString(x.shape()), toString(node.dims()));
  return {{x.dtype(), node.dims()}};
}

/// Scales and regions say where to look, and take no gradient.
Value setting(Value value) {
  const std::optional<Tensor> known = evaluate(value);
  return known ? value.graph().constant(*known) : stopGradient(value);
}

}  // namespace

const Primitive kResize = {.name = "resize", .infer = inferResampled, .expand = expandResize};

const Primitive kUpsample = {.name = "upsample", .infer = inferResampled, .expand = expandUpsample};

Dim scaledSize(Dim size, Value scale) {
  // A whole scale multiplies exactly, and the result is then known to be a size.
  const double known = uniformValue(scale).value_or(0);
  if (known >= 1 && known <= 1024 && known == std::floor(known)) {
    return size * static_cast<int64_t>(known);
  }
  return Dim(cast(floor(numberLike(scale, size) * scale), DType::int64));
}

Value resize(Value x, const Shape& shape, Value scales, const Resampling& how, Value region) {
  if (how.axes.empty()) return x;
  Values inputs = {x, setting(scales)};
  if (how.coordinates == Coordinates::cropAndResize) inputs.push_back(setting(region));
  return make(kResize, inputs,
              {{"axes", how.axes},
               {"filter", static_cast<int64_t>(how.filter)},
               {"coordinates", static_cast<int64_t>(how.coordinates)},
               {"rounding", static_cast<int64_t>(how.rounding)},
               {"cubic", how.cubicCoefficient},
               {"antialias", int64_t{how.antialias}},
               {"exclude", int64_t{how.excludeOutside}},
               {"fill", how.fill}},
              shape);
}

Resampling resamplingOf(const Node& resize) {
  return {.axes = resize.ints("axes"),
          .filter = static_cast<Filter>(resize.integer("filter")),
          .coordinates = static_cast<Coordinates>(resize.integer("coordinates")),
          .rounding = static_cast<Rounding>(resize.integer("rounding")),
          .cubicCoefficient = resize.real("cubic"),
          .antialias = resize.integer("antialias") != 0,
          .excludeOutside = resize.integer("exclude") != 0,
          .fill = resize.real("fill")};
}

Value upsample(Value x, const Ints& axes, Value scales, bool linear) {
  if (axes.empty()) return x;
  scales = setting(scales);
  Shape shape = x.shape();
  for (int64_t i = 0; const int64_t axis : axes) {
    shape[axis] = scaledSize(x.dim(axis), element(scales, i++));
  }
  return make(kUpsample, {x, scales}, {{"axes", axes}, {"linear", int64_t{linear}}}, shape);
}

Value upsampleAsResize(const Node& upsample) {
  return resize(upsample.input(0), upsample.shape(), upsample.input(1),
                {.axes = upsample.ints("axes"),
                 .filter = upsample.integer("linear") != 0 ? Filter::linear : Filter::nearest,
                 .coordinates = Coordinates::asymmetric,
                 .rounding = Rounding::down});
}

}  // namespace regrad::ops
