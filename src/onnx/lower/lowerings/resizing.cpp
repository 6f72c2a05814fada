#include "ir/rewriter.hpp"
#include "onnx/lower/lowerings/elements.hpp"
#include "ops/resize.hpp"

namespace regrad::onnx {
namespace {

using Coordinates = Resampling::Coordinates;

/// Early opsets have no optional inputs here, and take an empty tensor for one that is left out.
Value unlessEmpty(Value x) { return x && countOf(x.shape()) != 0 ? x : Value(); }

/// The scales of an op that may have them as attributes.
Value givenScales(const OnnxNode& node, size_t input) {
  std::vector<float> listed = node.reals("scales");
  if (node.has("height_scale")) {
    listed = {1, 1, node.reals("height_scale")[0], node.reals("width_scale")[0]};
  }
  return node.input(input) ? node.input(input) : node.graph().constant(listOf(listed));
}

/// The float32 scalars of a vector, as constants where it is known.
Values scalarsOf(std::string_view what, Value vector, int64_t count) {
  vector = requireShape(what, vector, {count});
  if (const std::optional<Tensor> known = evaluate(vector))
    vector = vector.graph().constant(*known);
  Values scalars;
  for (int64_t i = 0; i < count; ++i) {
    scalars.push_back(cast(reshape(sliceAxis(vector, 0, i, 1), {}), DType::float32));
  }
  return scalars;
}

Values checkedScales(Value vector, int64_t count) {
  Values scales = scalarsOf("the scales", vector, count);
  for (const Value scale : scales) {
    const double known = uniformValue(scale).value_or(1);
    require(known > 0, "the scale {} is not positive", known);
  }
  return scales;
}

Value vectorOf(const Values& scalars) {
  Values parts;
  for (const Value scalar : scalars) parts.push_back(reshape(scalar, {1}));
  return concat(parts, 0);
}

/// The scale and the new size of each listed axis.
struct Stretch {
  Values scales;
  Shape sizes;
};

Stretch stretchByScales(Value x, const Ints& axes, Value scales) {
  Stretch stretch{checkedScales(scales, std::ssize(axes)), {}};
  for (size_t i = 0; i < axes.size(); ++i) {
    stretch.sizes.push_back(scaledSize(x.dim(axes[i]), stretch.scales[i]));
  }
  return stretch;
}

Stretch stretchToSizes(const OnnxNode& node, const Ints& axes, Value sizes) {
  const Value one = node.graph().scalar(1, DType::float32);
  const Shape old = permuted(node.input(0).shape(), axes);
  Stretch stretch{{}, elementsOf(requireShape("'sizes'", sizes, {std::ssize(axes)}))};
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim size = stretch.sizes[i];
    stretch.scales.push_back(size == old[i] ? one
                                            : numberLike(one, size) / numberLike(one, old[i]));
  }
  const int policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0 || axes.empty()) return stretch;

  Value common = stretch.scales[0];
  for (const Value scale : stretch.scales) {
    common = policy == 1 ? minimum(common, scale) : maximum(common, scale);
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    stretch.scales[i] = common;
    stretch.sizes[i] = Dim(cast(floor(numberLike(one, old[i]) * common + 0.5), DType::int64));
  }
  return stretch;
}

Resampling resamplingOf(const OnnxNode& node) {
  const Resampling::Filter filter{node.choice("mode", {"nearest", "linear", "cubic"})};
  if (node.opset() < 11)
    return {{}, filter, Coordinates::asymmetric, Resampling::Rounding::byScale};
  return {
      .filter = filter,
      .coordinates = Coordinates{node.choice(
          "coordinate_transformation_mode",
          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
           "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})},
      .rounding = Resampling::Rounding{node.choice(
          "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})},
      .cubicCoefficient = node.real("cubic_coeff_a", -0.75F),
      .antialias = node.flag("antialias"),
      .excludeOutside = node.flag("exclude_outside"),
      .fill = node.real("extrapolation_value"),
  };
}

Value resizeOp(const OnnxNode& node) {
  const Value x = node.input(0);
  const Ints axes = node.axes(4, x.rank()).value_or(sequence(0, x.rank()));
  const int64_t count = std::ssize(axes);
  Value scales = unlessEmpty(givenScales(node, node.opset() < 11 ? 1 : 2));
  Value sizes = unlessEmpty(node.input(3));
  // Only the feed can say which of the two is empty.
  if (scales && sizes && sizes.count() == 0) sizes = {};
  if (scales && sizes && scales.count() == 0) scales = {};
  require(!scales != !sizes, "it needs exactly one of 'scales' and 'sizes'");
  const Stretch stretch =
      scales ? stretchByScales(x, axes, scales) : stretchToSizes(node, axes, sizes);

  Resampling how = resamplingOf(node);
  const bool crops = how.coordinates == Coordinates::cropAndResize;
  require(!crops || node.input(1), "tf_crop_and_resize needs 'roi'");
  const Values roi = crops ? scalarsOf("roi", node.input(1), 2 * count) : Values();

  Shape shape = x.shape();
  Ints changed;
  for (int64_t i = 0; i < count; ++i) {
    const bool whole =
        !crops || (uniformValue(roi[i]) == 0.0 && uniformValue(roi[count + i]) == 1.0);
    if (whole && uniformValue(stretch.scales[i]) == 1.0) continue;
    changed.push_back(i);
    shape[axes[i]] = stretch.sizes[i];
  }
  if (changed.empty()) return x;
  how.axes = permuted(axes, changed);
  const auto changedOf = [&](const Values& all) { return vectorOf(permuted(all, changed)); };
  const Value region =
      crops ? concat({changedOf(roi), changedOf({roi.begin() + count, roi.end()})}, 0) : Value();
  return resize(x, shape, changedOf(stretch.scales), how, region);
}

Value upsampleOp(const OnnxNode& node) {
  const Value x = node.input(0);
  const Values scales = checkedScales(givenScales(node, 1), x.rank());
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const std::optional<double> known = uniformValue(scales[axis]);
    require(known.value_or(1) >= 1, "the scale {} is less than 1", known.value_or(1));
    if (known != 1.0) axes.push_back(axis);
  }
  // Early exporters wrote "bilinear".
  const bool linear = node.choice("mode", {"nearest", "linear", "bilinear"}) != 0;
  return axes.empty() ? x : upsample(x, axes, vectorOf(permuted(scales, axes)), linear);
}

constexpr Op kOps[] = {
    {"Resize", {10, 11}, resizeOp, "T float32 | T: all string", "mode:string"},
    {"Resize", 11, resizeOp, "T floats? float32? int64? | T: all string bf16@13",
     "mode:string coordinate_transformation_mode:string nearest_mode:string cubic_coeff_a:float "
     "exclude_outside:int extrapolation_value:float antialias:int@18 axes:ints@18 "
     "keep_aspect_ratio_policy:string@18"},
    {"Upsample", {1, 7}, upsampleOp, "all", "mode:string height_scale:float! width_scale:float!"},
    {"Upsample",
     {7, 10},
     upsampleOp,
     "T float32@9 | T: all string",
     "mode:string scales:floats!<9"},
    // PopART's is the Resize of opset 10.
    {"ai.graphcore.Resize", {1, 2}, resizeOp, "all float32?", "mode:string scales:floats"},
};

}  // namespace

OpTable resizingOps() { return kOps; }

}  // namespace regrad::onnx
