#include "onnx/lower/lowerings/elements.hpp"
#include "onnx/lower/lowerings/sampling.hpp"
#include "onnx/lower/lowerings/windows.hpp"

// Ops that spell out the patch that each place of a sliding window covers.

namespace regrad::onnx {
namespace {

/// int64 [taps, places]: the pixel that each tap reads along `axis`, which may lie in the padding.
Value tapPositions(Graph& graph, const Sliding& window, int64_t axis) {
  const int64_t rank = std::ssize(window.taps);
  const Value tap = iota(graph, window.taps[axis], axis, 2 * rank);
  const Value place = iota(graph, window.output[axis], rank + axis, 2 * rank);
  const Value position = place * window.strides[axis] + tap * window.dilations[axis] -
                         numberLike(tap, window.padBefore[axis]);
  return flatten(broadcast(position, joined(window.taps, window.output)), rank);
}

Value colToImage(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 3, 3);
  const Shape image = *node.list("image_shape", 1);
  const Sliding window = slidingOver(node, image, *node.list("block_shape", 2));
  const Dim taps = countOf(window.taps), places = countOf(window.output);
  const Dim channels = floorDiv(x.dim(1), taps);
  const Value columns = widened(expectShape(x, {x.dim(0), channels * taps, places}, "the input"));

  // What falls in the padding goes to a spare pixel at the end.
  Value pixel = node.graph().scalar(Dim(0));
  for (int64_t axis = 0; axis < std::ssize(image); ++axis) {
    const Value at = tapPositions(node.graph(), window, axis);
    const Value size = numberLike(at, image[axis]);
    pixel = select((pixel >= 0) & (at >= 0) & (at < size), pixel * size + at, -1);
  }
  const Dim planes = x.dim(0) * channels;
  const Value zeros = full(node.graph(), {planes, countOf(image) + 1}, 0, columns.dtype());
  const Value sums = scatter(zeros, withRank(flattened(pixel), 2),
                             reshape(columns, {planes, taps * places}), 1, Combine::add);
  const Value y = sliceAxis(sums, 1, 0, countOf(image));
  return cast(reshape(y, joined({x.dim(0), channels}, image)), x.dtype());
}

Dim channelsPer(const OnnxNode& node, std::string_view attribute, Dim channels) {
  const int64_t groups = node.integer(attribute, 1);
  require(groups > 0 && (!channels.isStatic() || channels.get() % groups == 0),
          "{} is {}, which does not divide the channels", attribute, groups);
  return floorDiv(channels, groups);
}

/// [N, places, taps, offset groups, channels of one]: what each tap reads, moved and weighted.
Value deformedPatches(const OnnxNode& node, const Sliding& window) {
  const Value x = widened(node.input(0));
  const Dim n = x.dim(0), taps = countOf(window.taps), places = countOf(window.output);
  const Dim channels = channelsPer(node, "offset_group", x.dim(1));
  const Dim groups = node.integer("offset_group", 1);
  const int64_t spatial = x.rank() - 2;
  const auto perTap = [&](size_t input, int64_t numbers, const std::string& what) {
    const Shape expected = joined({n, groups * taps * numbers}, window.output);
    const Value given = widened(expectShape(node.input(input), expected, what));
    return transpose(reshape(given, {n, groups, taps, numbers, places}), {0, 4, 2, 1, 3});
  };

  const Value offsets = perTap(2, spatial, "the offset");
  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const Value rest = unsqueeze(transposeMatrix(tapPositions(node.graph(), window, axis)), {2});
    axes.push_back(
        linearTaps(cast(rest, x.dtype()) + squeeze(sliceAxis(offsets, 4, axis, 1), {4})));
  }
  const Value images = reshape(x, joined({n * groups, channels}, window.input));
  const Value patches =
      sample(images, reshape(iota(node.graph(), n * groups), {n, 1, 1, groups}), axes);
  return node.input(4) ? patches * perTap(4, 1, "the mask") : patches;
}

Value deformConv(const OnnxNode& node) {
  const Value x = node.input(0);
  const Value filter = widened(convFilterOf(node));
  const Sliding window = slidingOver(node, subShape(x.shape(), 2, x.rank()),
                                     subShape(filter.shape(), 0, filter.rank() - 2));
  const Dim taps = countOf(window.taps), rows = x.dim(0) * countOf(window.output);
  const Dim inputs = channelsPer(node, "group", x.dim(1));
  const Dim outputs = channelsPer(node, "group", filter.dim(-1));
  const Dim groups = node.integer("group", 1);
  if (!mayEqual(inputs, filter.dim(-2))) {
    fail("weights of shape {} do not fit the input {}", toString(node.input(1).shape()),
         toString(x.shape()));
  }

  const Value patches = reshape(deformedPatches(node, window), {rows, taps, groups, inputs});
  const Value products = matmul(reshape(moveAxis(patches, 2, 0), {groups, rows, taps * inputs}),
                                moveAxis(reshape(filter, {taps * inputs, groups, outputs}), 1, 0));
  Value y = reshape(moveAxis(products, 0, 1),
                    joined(joined({x.dim(0)}, window.output), {filter.dim(-1)}));
  if (node.input(3)) y = y + widened(expectShape(node.input(3), {y.dim(-1)}, "the bias"));
  return cast(channelsFirst(y), x.dtype());
}

constexpr Op kOps[] = {
    {"Col2Im", 18, colToImage, "T int64 int64 | T: all bf16",
     "dilations:ints pads:ints strides:ints"},
    {"DeformConv", 19, deformConv, "T T T T? T? | T: floats bf16@22",
     "dilations:ints group:int kernel_shape:ints offset_group:int pads:ints strides:ints"},
};

}  // namespace

OpTable patchOps() { return kOps; }

}  // namespace regrad::onnx
