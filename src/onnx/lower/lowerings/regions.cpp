#include "onnx/lower/lowerings/sampling.hpp"

// Pooling over regions of interest. The points have the axes [region, bin row, sample row, bin
// column, sample column]. Every bin gets as many samples as the one that needs most, and those that
// it has no use for repeat its last.

namespace regrad::onnx {
namespace {

constexpr int64_t kPointRank = 5;

Value columnOf(Value rois, int64_t i) {
  return alongAxis(squeeze(sliceAxis(rois, 1, i, 1), {1}), 0, kPointRank);
}

Value counting(Value like, Dim size, int64_t axis) {
  return cast(iota(like.graph(), size, axis, kPointRank), like.dtype());
}

/// The greatest of `counts`, and at least 1.
Dim mostOf(Value counts) {
  const Value most = reduceMax(cast(counts, DType::int64), sequence(0, kPointRank));
  return maxDim(Dim(reshape(most, {})), 1);
}

Value imagesOf(Value numbers, Value x) {
  const Value image = cast(numbers, DType::int64);
  return check(image, (image >= 0) & (image < numberLike(image, x.dim(0))),
               "the batch index {} is out of range");
}

/// From the points' pixels to [region, channel, bin row, bin column].
Value pooled(const Primitive& fold, Value samples) {
  return channelsFirst(squeeze(reduce(fold, samples, {2, 4}), {2, 4}));
}

/// RoiAlign's samples along the rows (`axis` 0) or the columns.
Taps alignedTaps(const OnnxNode& node, Value rois, int64_t axis, bool averages) {
  const int64_t bins = node.integer(axis == 0 ? "output_height" : "output_width", 1);
  const int64_t ratio = node.integer("sampling_ratio");
  require(bins > 0, "the output must have a positive size, not {}", bins);
  require(ratio >= 0, "sampling_ratio must not be negative, but is {}", ratio);
  const bool halfPixel =
      node.opset() >= 16 &&
      node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const auto edge = [&](int64_t i) {
    return columnOf(rois, i - axis) * node.real("spatial_scale", 1) - (halfPixel ? 0.5 : 0);
  };
  const Value start = edge(1);
  const Value binSize = (halfPixel ? edge(3) - start : maximum(edge(3) - start, 1)) / bins;
  const Value count = ratio > 0 ? numberLike(rois, ratio) : ceil(binSize);
  const Value i = counting(rois, ratio > 0 ? Dim(ratio) : mostOf(count), 2 + 2 * axis);
  const Value divisor = maximum(count, 1);
  const Value at = start + counting(rois, bins, 1 + 2 * axis) * binSize +
                   (minimum(i, divisor - 1) + 0.5) * binSize / divisor;

  const Value size = numberLike(rois, node.input(0).dim(2 + axis));
  Taps taps = linearTaps(clamp(at, 0, size - 1));
  for (Tap& tap : taps) {
    tap.counts = (at >= -1) & (at <= size) & (averages ? i < count : count > 0);
    if (averages) tap.weight = tap.weight / divisor;
  }
  return taps;
}

/// As ONNX defines it, the maximum is that of the weighted pixels, not of their interpolation.
Value roiAlign(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 4, 4);
  requireRank("batch_indices", node.input(2), 1, 1);
  const Value rois = widened(expectShape(node.input(1), {node.input(2).dim(0), 4}, "'rois'"));
  const bool averages = node.choice("mode", {"avg", "max"}) == 0;
  const Value samples =
      sample(widened(x), alongAxis(imagesOf(node.input(2), x), 0, kPointRank),
             {alignedTaps(node, rois, 0, averages), alignedTaps(node, rois, 1, averages)},
             averages ? Scalar::add : Scalar::max);
  return cast(pooled(averages ? kSum : kMax, samples), x.dtype());
}

/// The pixels of MaxRoiPool's bins along the rows (`axis` 0) or the columns.
Taps binnedTaps(const OnnxNode& node, Value rois, int64_t axis, int64_t bins) {
  require(bins > 0, "the output must have a positive size, not {}", bins);
  const auto edge = [&](int64_t i) {
    const Value scaled = columnOf(rois, i - axis) * node.real("spatial_scale", 1);
    return sign(scaled) * floor(abs(scaled) + 0.5);
  };
  const Value start = edge(2);
  const Value binSize = maximum(edge(4) - start + 1, 1) / bins;
  const Value bin = counting(rois, bins, 1 + 2 * axis);
  const Value size = numberLike(rois, node.input(0).dim(2 + axis));
  const Value first = clamp(start + floor(bin * binSize), 0, size);
  const Value end = clamp(start + ceil((bin + 1) * binSize), 0, size);
  const Value i = counting(rois, mostOf(end - first), 2 + 2 * axis);
  return {{.position = minimum(first + i, end - 1), .counts = first < end}};
}

Value maxRoiPool(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 4, 4);
  requireRank("'rois'", node.input(1), 2, 2);
  const Ints bins = node.ints("pooled_shape");
  require(bins.size() == 2, "pooled_shape must have 2 numbers, not {}", bins.size());
  const Value rois =
      cast(expectShape(node.input(1), {node.input(1).dim(0), 5}, "'rois'"), DType::float32);
  return pooled(kMax,
                sample(x, imagesOf(columnOf(rois, 0), x),
                       {binnedTaps(node, rois, 0, bins[0]), binnedTaps(node, rois, 1, bins[1])}));
}

constexpr Op kOps[] = {
    {"RoiAlign", 10, roiAlign, "T T int64 | T: floats bf16@22",
     "mode:string output_height:int output_width:int sampling_ratio:int spatial_scale:float "
     "coordinate_transformation_mode:string@16"},
    {"MaxRoiPool", 1, maxRoiPool, "T T | T: floats bf16@22",
     "pooled_shape:ints! spatial_scale:float"},
};

}  // namespace

OpTable regionOps() { return kOps; }

}  // namespace regrad::onnx
