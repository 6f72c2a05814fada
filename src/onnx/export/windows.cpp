#include <cmath>

#include "onnx/export/writer.hpp"
#include "ops/ops.hpp"

// ONNX's windows are channels-first, and have their padding in attributes. Padding that is dynamic,
// or that crops, is applied to the tensor instead.

namespace regrad::onnx {
namespace {

using namespace ops;

/// A channels-first image whose spatial axes have the sizes `extent`, and in which `x` starts at
/// `before`. What `x` does not cover is zero.
Value framed(Value x, const Shape& before, const Shape& extent) {
  Shape starts(2, 0);
  Shape cuts(2, 0);
  Shape whole = subShape(x.shape(), 0, 2);
  for (size_t i = 0; i < before.size(); ++i) {
    starts.push_back(maxDim(before[i], 0));
    cuts.push_back(maxDim(0 - before[i], 0));
    whole.push_back(maxDim(x.dim(2 + i) + starts.back(), extent[i] + cuts.back()));
  }
  const Ints steps(x.rank(), 1);
  return slice(pad(x, starts, whole, steps), cuts, joined(subShape(whole, 0, 2), extent), steps);
}

struct Geometry : Sliding {
  explicit Geometry(const Node& node) : Sliding(slidingOf(node)) {
    for (size_t i = 0; i < input.size(); ++i) {
      extent.push_back((output[i] - 1) * strides[i] + (taps[i] - 1) * dilations[i] + 1);
      padAfter.push_back(extent[i] - input[i] - padBefore[i]);
      isPlain &= isStatic({padBefore[i], padAfter[i]}) && padBefore[i].get() >= 0 &&
                 padAfter[i].get() > -strides[i];
    }
  }

  Writer::AttributeList attributes() const {
    Ints pads;
    for (const Dim size : joined(padBefore, padAfter)) {
      pads.push_back(isPlain ? std::max<int64_t>(size.get(), 0) : 0);
    }
    return {attributeOf("strides", strides), attributeOf("dilations", dilations),
            attributeOf("pads", pads)};
  }

  Shape extent;  ///< from the first tap of the first window to the last of the last
  Shape padAfter;
  bool isPlain = true;  ///< whether attributes can say the padding
};

/// The filter [taps..., b, a] as the weights [a, b, taps...].
Value weightsOf(Value filter) {
  Ints perm = sequence(0, filter.rank() - 2);
  perm.insert(perm.begin(), {filter.rank() - 1, filter.rank() - 2});
  return transpose(filter, perm);
}

Value exportConv(const Node& node, Writer& writer) {
  const Geometry window(node);
  Writer::AttributeList attributes = window.attributes();
  attributes.push_back(attributeOf("group", node.integer("groups")));
  const Value x = channelsFirst(node.input(0));
  const Values inputs = {window.isPlain ? x : framed(x, window.padBefore, window.extent),
                         weightsOf(node.input(1))};
  return channelsLast(
      writer.writeOne("Conv", inputs, channelsFirst(node.output()).type(), attributes));
}

Value exportInputGrad(const Node& node, Writer& writer) {
  const Geometry window(node);
  Writer::AttributeList attributes = window.attributes();
  attributes.push_back(attributeOf("group", node.integer("groups")));
  const Values inputs = {channelsFirst(node.input(0)), weightsOf(node.input(1))};
  Type type = channelsFirst(node.output()).type();
  if (window.isPlain) {
    Ints unreached;
    for (const Dim after : window.padAfter) unreached.push_back(std::max<int64_t>(-after.get(), 0));
    attributes.push_back(attributeOf("output_padding", unreached));
    return channelsLast(writer.writeOne("ConvTranspose", inputs, type, attributes));
  }
  type.shape = joined(subShape(type.shape, 0, 2), window.extent);
  Shape before;
  for (const Dim size : window.padBefore) before.push_back(0 - size);
  const Value whole = writer.writeOne("ConvTranspose", inputs, type, attributes);
  return channelsLast(framed(whole, before, window.input));
}

/// A convolution of x by dy, in which samples and channels trade places, as do outputs and taps.
Value exportFilterGrad(const Node& node) {
  const Sliding w = slidingOf(node);
  const int64_t groups = node.integer("groups");
  const Value x = channelsFirst(node.input(0));
  const Dim perGroup = node.output().dim(-2);
  const Value apart = reshape(x, joined({x.dim(0), groups, perGroup}, w.input));
  Ints perm = sequence(0, apart.rank());
  std::swap(perm[0], perm[2]);
  const Value swapped =
      reshape(transpose(apart, perm), joined({perGroup, x.dim(0) * groups}, w.input));
  const Value result =
      conv(channelsLast(swapped), moveAxis(node.input(1), 0, -2),
           {w.input, w.taps, w.output, w.padBefore, w.dilations, w.strides}, groups);
  return moveAxis(result, 0, -2);
}

/// A convolution of each channel by ones.
Value exportSumPool(const Node& node) {
  const Sliding window = slidingOf(node);
  const Value x = channelsFirst(node.input(0));
  const Value planes =
      channelsLast(reshape(x, joined({x.dim(0) * x.dim(1), 1}, subShape(x.shape(), 2, x.rank()))));
  const Value ones = full(node.graph(), joined(window.taps, {1, 1}), 1, x.dtype());
  const Value sums =
      node.is(kSumPool) ? conv(planes, ones, window, 1) : convInputGrad(planes, ones, window, 1);
  return channelsLast(reshape(channelsFirst(sums), channelsFirst(node.output()).shape()));
}

Values exportMaxPool(const Node& node, Writer& writer) {
  Geometry window(node);
  const Ints taps = sizesOf(window.taps);
  for (size_t i = 0; window.isPlain && i < taps.size(); ++i) {
    // ONNX Runtime refuses padding as wide as the kernel.
    window.isPlain = std::max(window.padBefore[i].get(), window.padAfter[i].get()) < taps[i];
  }
  Writer::AttributeList attributes = window.attributes();
  attributes.push_back(attributeOf("kernel_shape", taps));
  Value x = channelsFirst(node.input(0));
  Value ranks;  // the positions in x, counted from 1, and 0 in the padding
  if (!window.isPlain) {
    ranks = reshape(iota(node.graph(), countOf(window.input)) + 1, joined({1, 1}, window.input));
    ranks = framed(ranks, window.padBefore, window.extent);
    x = select(ranks > 0, framed(x, window.padBefore, window.extent), -HUGE_VAL);
  }
  const Type type = channelsFirst(node.output()).type();
  const Values results =
      writer.write("MaxPool", {x}, {type, {DType::int64, type.shape}}, attributes);
  // ONNX counts through the samples and channels too.
  const Dim plane = countOf(subShape(x.shape(), 2, x.rank()));
  Value positions = apply(Scalar::mod, {results[1], node.graph().scalar(plane)});
  if (ranks) positions = maximum(take(reshape(ranks, {plane}), positions, 0) - 1, 0);
  return {channelsLast(results[0]), channelsLast(cast(positions, DType::int32))};
}

}  // namespace

Values exportWindow(const Node& node, Writer& writer) {
  if (node.is(kConv)) return {exportConv(node, writer)};
  if (node.is(kConvInputGrad)) return {exportInputGrad(node, writer)};
  if (node.is(kConvFilterGrad)) return {exportFilterGrad(node)};
  return node.is(kMaxPool) ? exportMaxPool(node, writer) : Values{exportSumPool(node)};
}

}  // namespace regrad::onnx
