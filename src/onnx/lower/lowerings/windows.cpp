#include "onnx/lower/lowerings/windows.hpp"

#include <cmath>

namespace regrad::onnx {
namespace {

enum class AutoPad { notSet, sameUpper, sameLower, valid };

/// The attributes that all convolutions and pools have, with their defaults filled in.
struct Geometry {
  Geometry(const OnnxNode& node, int64_t axes, Shape kernel)
      : rank(axes),
        taps(std::move(kernel)),
        strides(perAxis(node, "strides", rank, 1)),
        dilations(perAxis(node, "dilations", rank, 1)),
        pads(perAxis(node, "pads", 2 * rank, 0)),
        autoPad{node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"})} {
    require(std::ssize(taps) == rank, "the kernel has {} axes, but the input has {} spatial ones",
            taps.size(), rank);
    if (autoPad != AutoPad::notSet) pads.assign(2 * rank, 0);
  }

  /// A list of numbers that default to the least that they may be.
  static Ints perAxis(const OnnxNode& node, std::string_view name, int64_t count, int64_t least) {
    Ints list = node.ints(name);
    if (list.empty()) list.assign(count, least);
    if (count == 0 || std::ssize(list) != count || std::ranges::min(list) < least) {
      fail("{} must be {} numbers of at least {}, not {}", name, count, least, toString(list));
    }
    return list;
  }

  bool keepsSize() const { return autoPad == AutoPad::sameUpper || autoPad == AutoPad::sameLower; }
  /// From the first tap to the last.
  Dim span(int64_t i) const { return (taps[i] - 1) * dilations[i] + 1; }
  /// The part of `total` padding that goes in front.
  Dim front(Dim total) const {
    return autoPad == AutoPad::sameUpper ? floorDiv(total, 2) : ceilDivide(total, 2);
  }

  int64_t rank;
  Shape taps;
  Ints strides;
  Ints dilations;
  Ints pads;
  AutoPad autoPad;
};

PaddedWindow windowOver(const OnnxNode& node, const Shape& taps) {
  const Value x = node.input(0);
  return slidingOver(node, subShape(x.shape(), 2, x.rank()), taps);
}

int64_t groupsOf(const OnnxNode& node) {
  const int64_t groups = node.integer("group", 1);
  require(groups > 0, "group must be positive, not {}", groups);
  return groups;
}

Value withBias(Value y, Value bias) {
  return bias ? y + requireShape("the bias", bias, {y.dim(-1)}) : y;
}

Value convOp(const OnnxNode& node) {
  const Value filter = convFilterOf(node);
  const Sliding window = windowOver(node, subShape(filter.shape(), 0, filter.rank() - 2));
  const Value y = conv(channelsLast(node.input(0)), filter, window, groupsOf(node));
  return channelsFirst(withBias(y, node.input(2)));
}

/// The window of the convolution whose result has the shape of this node's input.
Sliding slidingInto(const OnnxNode& node, const Shape& taps, Shape requested) {
  const Geometry geometry(node, node.input(0).rank() - 2, taps);
  const Ints extra = Geometry::perAxis(node, "output_padding", geometry.rank, 0);
  const Value x = node.input(0);
  if (std::ssize(requested) == x.rank()) requested = subShape(requested, 2, x.rank());
  require(requested.empty() || std::ssize(requested) == geometry.rank,
          "output_shape has {} sizes for {} spatial axes", requested.size(), geometry.rank);

  Sliding window{
      {}, subShape(x.shape(), 2, x.rank()), taps, {}, geometry.strides, geometry.dilations};
  for (int64_t i = 0; i < geometry.rank; ++i) {
    const Dim whole = (window.output[i] - 1) * geometry.strides[i] + geometry.span(i) + extra[i];
    Dim size = whole - geometry.pads[i] - geometry.pads[geometry.rank + i];
    Dim before = geometry.pads[i];
    if (!requested.empty() || geometry.keepsSize()) {
      size = requested.empty() ? window.output[i] * geometry.strides[i] : requested[i];
      before = geometry.front(maxDim(whole - size, 0));
    }
    window.input.push_back(size);
    window.padBefore.push_back(before);
  }
  return window;
}

Value convTranspose(const OnnxNode& node) {
  const Value filter = convFilterOf(node);
  const Sliding window = slidingInto(node, subShape(filter.shape(), 0, filter.rank() - 2),
                                     shapeOf(node.ints("output_shape")));
  const Value y = convInputGrad(channelsLast(node.input(0)), filter, window, groupsOf(node));
  return channelsFirst(withBias(y, node.input(2)));
}

Shape poolTaps(const OnnxNode& node) {
  requireRank("the input", node.input(0), 3);
  return shapeOf(Geometry::perAxis(node, "kernel_shape", node.input(0).rank() - 2, 1));
}

/// Row-major positions among `sizes`, renumbered so that the first axis runs fastest.
Value columnMajor(Value positions, const Shape& sizes) {
  Value result = zerosLike(positions);
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    const Value n = numberLike(positions, *size);
    result = result * n + apply(Scalar::mod, {positions, n});
    positions = positions / n;
  }
  return result;
}

Values maxPoolOp(const OnnxNode& node) {
  const Value x = node.input(0);
  const Sliding window = windowOver(node, poolTaps(node));
  const Maxima maxima = maxPool(channelsLast(x), window);
  const Value y = channelsFirst(maxima.values);
  if (!node.wants(1)) return {y};

  // ONNX counts positions through the whole tensor, not within each channel.
  Value within = cast(channelsFirst(maxima.positions), DType::int64);
  if (node.flag("storage_order")) within = columnMajor(within, window.input);
  const Value plane = reshape(iota(node.graph(), x.dim(0) * x.dim(1)),
                              joined({x.dim(0), x.dim(1)}, Shape(x.rank() - 2, 1)));
  return {y, plane * numberLike(plane, countOf(window.input)) + within};
}

/// The indices count through the whole result, as those of the MaxPool that it undoes do.
Value maxUnpool(const OnnxNode& node) {
  const Value x = node.input(0);
  const Value indices = expectShape(node.input(1), x.shape(), "'I'");
  const Shape taps = poolTaps(node);
  const Shape shape =
      node.list("output_shape", 2)
          .value_or(joined({x.dim(0), x.dim(1)}, slidingInto(node, taps, {}).input));
  const auto flat = [](Value v) { return reshape(v, {countOf(v.shape())}); };
  const Value zeros = full(node.graph(), {countOf(shape)}, 0, x.dtype());
  return reshape(scatter(zeros, flat(indices), flat(x), 0, Combine::replace), shape);
}

/// How many elements each window averages. What ceil_mode adds beyond the padding never counts.
Value windowCounts(const OnnxNode& node, PaddedWindow window, Value like) {
  const bool countsPadding = node.flag("count_include_pad") || window.padded == window.input;
  if (countsPadding && !node.flag("ceil_mode")) return numberLike(like, countOf(window.taps));
  if (countsPadding) {
    window.input = window.padded;
    window.padBefore.assign(window.input.size(), 0);
  }
  const Shape plane = joined(joined({1}, window.input), {1});
  return sumPool(full(node.graph(), plane, 1, like.dtype()), window);
}

Value averagePool(const OnnxNode& node) {
  const PaddedWindow window = windowOver(node, poolTaps(node));
  const Value sums = sumPool(channelsLast(widened(node.input(0))), window);
  return cast(channelsFirst(sums / windowCounts(node, window, sums)), node.input(0).dtype());
}

/// Opset 1 writes it as a float.
int64_t exponentOf(const OnnxNode& node) {
  if (node.opset() >= 2) return node.integer("p", 2);
  const double p = node.real("p", 2);
  require(p >= 1 && p <= INT32_MAX && p == std::floor(p), "p must be a whole number, not {}", p);
  return static_cast<int64_t>(p);
}

Value lpPool(const OnnxNode& node) {
  const Sliding window = windowOver(node, poolTaps(node));
  const int64_t p = exponentOf(node);
  const Value powers = absPower(channelsLast(widened(node.input(0))), p);
  return cast(channelsFirst(root(sumPool(powers, window), p)), node.input(0).dtype());
}

Ints spatialAxes(const OnnxNode& node) {
  requireRank("the input", node.input(0), 2);
  return sequence(2, node.input(0).rank());
}

Value globalAveragePool(const OnnxNode& node) {
  return cast(mean(widened(node.input(0)), spatialAxes(node)), node.input(0).dtype());
}

Value globalMaxPool(const OnnxNode& node) { return reduceMax(node.input(0), spatialAxes(node)); }

Value globalLpPool(const OnnxNode& node) {
  const Value norm = lpNorm(widened(node.input(0)), spatialAxes(node), exponentOf(node));
  return cast(norm, node.input(0).dtype());
}

constexpr Op kOps[] = {
    {"Conv", 1, convOp, "T T T? | T: floats bf16@22",
     "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints"},
    {"ConvTranspose", 1, convTranspose, "T T T? | T: floats bf16@22",
     "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints "
     "output_padding:ints output_shape:ints"},
    {"MaxPool", 1, maxPoolOp, "T -> 2 | T: floats int8@12 uint8@12 bf16@22",
     "auto_pad:string kernel_shape:ints! pads:ints strides:ints storage_order:int@8 "
     "ceil_mode:int@10 dilations:ints@10"},
    {"MaxUnpool", 9, maxUnpool, "T int64 int64? | T: floats bf16@22",
     "kernel_shape:ints! pads:ints strides:ints"},
    {"AveragePool", 1, averagePool, kFloat22,
     "auto_pad:string kernel_shape:ints! pads:ints strides:ints count_include_pad:int@7 "
     "ceil_mode:int@10 dilations:ints@19"},
    {"LpPool", 1, lpPool, kFloat22,
     "auto_pad:string kernel_shape:ints! pads:ints strides:ints p:float<2 p:int@2 "
     "ceil_mode:int@18 dilations:ints@18"},
    {"GlobalAveragePool", 1, globalAveragePool, kFloat22},
    {"GlobalMaxPool", 1, globalMaxPool, kFloat22},
    {"GlobalLpPool", 1, globalLpPool, kFloat22, "p:float<2 p:int@2"},
};

}  // namespace

Dim requireFits(Dim size, Dim least, const std::string& what) {
  if (least.isStatic() && least.get() <= 1) return size;
  const std::string cause = what + " does not fit in the input, whose axis has only ";
  if (isStatic({size, least})) {
    require(size.get() >= least.get() || size == 0, "{}{}", cause, size.get());
    return size;
  }
  Graph& graph = (size.isStatic() ? least : size).value().graph();
  const Value given = graph.scalar(size);
  return Dim(check(given, (given >= graph.scalar(least)) | equal(given, 0), cause + "{}"));
}

PaddedWindow slidingOver(const OnnxNode& node, const Shape& input, const Shape& taps) {
  const Geometry geometry(node, std::ssize(input), taps);
  PaddedWindow window{{input, {}, taps, {}, geometry.strides, geometry.dilations}, {}};
  for (int64_t i = 0; i < geometry.rank; ++i) {
    const Dim stride = geometry.strides[i];
    Dim before = geometry.pads[i];
    Dim padding = before + geometry.pads[geometry.rank + i];
    const bool roundsUp = node.flag("ceil_mode") && geometry.autoPad == AutoPad::notSet;
    const Dim least = geometry.span(i) - padding - (roundsUp ? stride - 1 : 0);
    const Dim size =
        requireFits(input[i], geometry.keepsSize() ? 1 : least, "a kernel of " + toString(taps));
    Dim count = floorDiv(size + (padding - geometry.span(i) + stride), stride);
    if (geometry.keepsSize()) {
      count = ceilDivide(size, stride);
      padding = maxDim((count - 1) * stride + geometry.span(i) - size, 0);
      before = geometry.front(padding);
    } else if (roundsUp) {
      // A window that would start in the padding at the end is left out.
      count = minDim(ceilDivide(size + padding - geometry.span(i), stride) + 1,
                     ceilDivide(size + before, stride));
    }
    window.output.push_back(count);
    window.padBefore.push_back(before);
    window.padded.push_back(input[i] + padding);
  }
  return window;
}

Value convFilterOf(const OnnxNode& node) {
  Value w = node.input(1);
  requireRank("the input", node.input(0), 3);
  requireRank("the weights", w, node.input(0).rank(), node.input(0).rank());
  if (!node.ints("kernel_shape").empty()) {
    w = requireShape("'W'", w, joined({w.dim(0), w.dim(1)}, shapeOf(node.ints("kernel_shape"))));
  }
  Ints perm = sequence(2, w.rank());
  perm.insert(perm.end(), {1, 0});
  return transpose(w, perm);
}

OpTable windowOps() { return kOps; }

}  // namespace regrad::onnx
