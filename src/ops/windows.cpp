#include "ops/windows.hpp"

#include "base/element.hpp"
#include "ops/batch.hpp"
#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

Values slide(const Primitive& op, const Values& inputs, const Sliding& window,
             Attributes more = {}) {
  const size_t rank = window.input.size();
  for (const size_t size : {window.output.size(), window.taps.size(), window.padBefore.size(),
                            window.strides.size(), window.dilations.size()}) {
    require(size == rank, "a window over {} axes has a list of {} sizes", rank, size);
  }
  for (size_t axis = 0; axis < rank; ++axis) {
    // The bound keeps position arithmetic inside int64.
    for (const Dim size :
         {Dim(window.strides[axis]), Dim(window.dilations[axis]), window.taps[axis]}) {
      require(!size.isStatic() || (size.get() > 0 && size.get() < INT32_MAX),
              "kernel sizes, strides and dilations must be positive and below 2^31");
    }
  }
  more.insert(more.end(), {{"strides", window.strides}, {"dilations", window.dilations}});
  Graph& graph = inputs[0].graph();
  return graph.add(
      op, inputs, std::move(more),
      joined(joined(window.input, window.output), joined(window.taps, window.padBefore)));
}

Shape image(Dim batch, const Shape& spatial, Dim channels) {
  return joined(joined({batch}, spatial), {channels});
}

void expect(std::string_view role, Value value, DType dtype, const Shape& shape) {
  if (value.dtype() != dtype || !mayEqual(value.shape(), shape)) {
    fail("expected {} of {} with channels last, not {}", role, toString(Type{dtype, shape}),
         toString(value.type()));
  }
}

/// The types of x, the filter and y, of which a convolution has two and makes the third.
Types convolutionTypes(const Node& node) {
  const Sliding window = slidingOf(node);
  const int64_t groups = node.integer("groups");
  const Value a = node.input(0);
  const Value b = node.input(1);
  const DType dtype = a.dtype();
  require(isFloat(dtype), "a convolution does not take {}", dtype_name(dtype));
  require(groups > 0, "the number of groups must be positive, not {}", groups);
  const Dim out = b.dim(-1);
  const Dim perGroup = node.is(kConvFilterGrad) ? floorDiv(a.dim(-1), groups) : b.dim(-2);
  if (out.isStatic() && out.get() % groups != 0) {
    fail("{} channels do not divide into {} groups", out.get(), groups);
  }
  const Shape x = image(a.dim(0), window.input, perGroup * groups);
  const Shape filter = joined(window.taps, {perGroup, out});
  const Shape y = image(a.dim(0), window.output, out);
  expect("an input", a, dtype, node.is(kConvInputGrad) ? y : x);
  expect("a filter", b, dtype, node.is(kConvFilterGrad) ? y : filter);
  return {{dtype, x}, {dtype, filter}, {dtype, y}};
}

/// Calls visit(output position, tap, input position) for each tap that falls inside the input.
template <class Visit>
void forEachTap(const Window& window, Visit visit) {
  forEachIndex(window.output, [&](const Index& out, int64_t to) {
    forEachIndex(window.taps, [&](const Index& tap, int64_t t) {
      int64_t from = 0;
      for (size_t axis = 0; axis < window.input.size(); ++axis) {
        const int64_t at = out[axis] * window.strides[axis] + tap[axis] * window.dilations[axis] -
                           window.padBefore[axis];
        if (at < 0 || at >= window.input[axis]) return;
        from = from * window.input[axis] + at;
      }
      visit(to, t, from);
    });
  });
}

/// A kernel that lets `add(call, totals)` add up each element of the result in float64.
template <class Add>
Kernel summing(const Node& node, const Add& add) {
  const int64_t count = product(sizesOf(node.shape()));
  const auto run = [=, dtype = node.dtype()](const Call& call) {
    auto* totals = reinterpret_cast<double*>(call.scratch);
    std::fill_n(totals, count, 0.0);
    add(call, totals);
    for (int64_t i = 0; i < count; ++i) storeElement(dtype, call.outputs[0], i, totals[i]);
  };
  return {run, count * sizeof(double)};
}

/// The three convolutions add up the same products. Of the positions in x, the filter and y (0, 1
/// and 2), `first` and `second` are read, and the other is written.
template <int first, int second>
Kernel convolutionKernel(const Node& node) {
  return summing(
      node, [s = convShapeOf(node), dtype = node.dtype()](const Call& call, double* totals) {
        const int64_t inputs = product(s.window.input);
        const int64_t outputs = product(s.window.output);
        const int64_t inGroup = s.inChannels / s.groups;
        const int64_t outGroup = s.outChannels / s.groups;
        forEachTap(s.window, [&](int64_t to, int64_t tap, int64_t from) {
          for (int64_t n = 0; n < s.batch; ++n) {
            for (int64_t o = 0; o < s.outChannels; ++o) {
              const int64_t firstChannel = o / outGroup * inGroup;
              for (int64_t i = 0; i < inGroup; ++i) {
                const std::array at = {(n * inputs + from) * s.inChannels + firstChannel + i,
                                       (tap * inGroup + i) * s.outChannels + o,
                                       (n * outputs + to) * s.outChannels + o};
                totals[at[3 - first - second]] +=
                    loadElement<double>(dtype, call.inputs[0], at[first]) *
                    loadElement<double>(dtype, call.inputs[1], at[second]);
              }
            }
          }
        });
      });
}

Type pooledType(const Node& node) {
  const Value x = node.input(0);
  const Sliding window = slidingOf(node);
  const bool backward = node.is(kSumPoolGrad) || node.is(kMaxPoolGrad);
  expect("an input", x, x.dtype(),
         image(x.dim(0), backward ? window.output : window.input, x.dim(-1)));
  return {x.dtype(), image(x.dim(0), backward ? window.input : window.output, x.dim(-1))};
}

/// Walks a pooling node: visit(element of y, element of x, spatial position in x).
auto poolWalk(const Node& node) {
  const int64_t batch = node.input(0).dim(0).get();
  const int64_t channels = node.input(0).dim(-1).get();
  return [=, window = windowOf(node)](const auto& visit) {
    const int64_t inputs = product(window.input);
    const int64_t outputs = product(window.output);
    forEachTap(window, [&](int64_t to, int64_t, int64_t from) {
      for (int64_t n = 0; n < batch; ++n) {
        for (int64_t c = 0; c < channels; ++c) {
          visit((n * outputs + to) * channels + c, (n * inputs + from) * channels + c, from);
        }
      }
    });
  };
}

template <bool backward>
Kernel sumPoolKernel(const Node& node) {
  return summing(
      node, [walk = poolWalk(node), dtype = node.dtype()](const Call& call, double* totals) {
        walk([&](int64_t y, int64_t x, int64_t) {
          totals[backward ? x : y] += loadElement<double>(dtype, call.inputs[0], backward ? y : x);
        });
      });
}

Kernel maxPoolKernel(const Node& node) {
  const int64_t count = product(sizesOf(node.shape()));
  return {[=, walk = poolWalk(node), dtype = node.dtype()](const Call& call) {
    auto* positions = call.out<int32_t>(1);
    std::fill_n(positions, count, -1);
    walk([&](int64_t y, int64_t x, int64_t position) {
      const auto value = loadElement<double>(dtype, call.inputs[0], x);
      if (positions[y] >= 0) {
        const auto best = loadElement<double>(dtype, call.outputs[0], y);
        if (value <= best || std::isnan(best)) return;
      }
      storeElement(dtype, call.outputs[0], y, value);
      positions[y] = static_cast<int32_t>(position);
    });
    for (int64_t y = 0; y < count; ++y) {
      if (positions[y] < 0) storeElement(dtype, call.outputs[0], y, -HUGE_VAL);
      positions[y] = std::max(positions[y], 0);
    }
  }};
}

Values expandMaxPoolGrad(const Node& node) {
  const auto flat = [](const Shape& s) -> Shape {
    return {s[0], countOf(subShape(s, 1, std::ssize(s) - 1)), s.back()};
  };
  const auto operand = [&](size_t i) {
    return reshape(node.input(i), flat(node.input(i).shape()));
  };
  const Value zeros = full(node.graph(), flat(node.shape()), 0, node.dtype());
  return {reshape(scatter(zeros, operand(1), operand(0), 1, Combine::add), node.shape())};
}

/// The same window and groups, under another of the three convolutions.
Value sibling(const Primitive& op, const Node& node, Value a, Value b) {
  return make(op, {a, b}, node.attributes(), node.dims());
}

/// [images, outputs x taps, channels]: what each tap of each window reads.
Value patchesOf(Value x, const Sliding& window) {
  Graph& graph = x.graph();
  const int64_t rank = std::ssize(window.input);
  const Dim pixels = countOf(window.input);
  x = reshape(x, {x.dim(0), pixels, x.dim(-1)});
  if (window.output == window.input && countOf(window.taps) == 1 &&
      window.strides == Ints(rank, 1) && window.padBefore == Shape(rank, 0)) {
    return x;
  }
  Value place = graph.scalar(0), isInside = graph.scalar(1, DType::boolean);
  bool isPadded = false;
  for (int64_t i = 0; i < rank; ++i) {
    const Value at = iota(graph, window.output[i], i, 2 * rank) * window.strides[i] +
                     iota(graph, window.taps[i], rank + i, 2 * rank) * window.dilations[i] -
                     graph.scalar(window.padBefore[i]);
    place = place * graph.scalar(window.input[i]) + at;
    isInside = isInside & (at >= 0) & (at < graph.scalar(window.input[i]));
    const Dim last =
        (window.output[i] - 1) * window.strides[i] + (window.taps[i] - 1) * window.dilations[i];
    isPadded |= window.padBefore[i] != 0 || ifLess(last, window.input[i], 0, 1) != 0;
  }
  if (isPadded) {
    x = pad(x, {0, 0, 0}, {x.dim(0), pixels + 1, x.dim(2)}, {1, 1, 1});
    place = select(isInside, place, graph.scalar(pixels));
  }
  return gather(x, reshape(place, {1, countOf(window.output) * countOf(window.taps), 1}), 1);
}

/// Where each member has its own x and dy, its filter's gradient is a product for each group.
Value filterGradsOf(const Node& node, const Batch& batch) {
  const Sliding window = slidingOf(node);
  const int64_t groups = node.integer("groups");
  const Value x = node.input(0);
  const Dim pixels = x.dim(0) * countOf(window.output), taps = countOf(window.taps);
  const Dim in = node.output().dim(-2), out = floorDiv(node.output().dim(-1), groups);
  const Value images =
      reshape(batch.members[0], image(batch.size * x.dim(0), window.input, x.dim(-1)));
  const Value patches = reshape(patchesOf(images, window), {batch.size, pixels, taps, groups, in});
  const Value dy = reshape(batch.members[1], {batch.size, pixels, groups, out});
  if (groups > 1 && in == 1) return sum(patches * unsqueeze(dy, {2}), {1});
  Attributes attributes;
  if (node.has(kMayRound)) attributes.emplace_back(kMayRound, node.integer(kMayRound));
  // The gradients are wanted in ONNX's order of axes. Where the patches are the smaller, they are
  // turned in place of the results.
  if (groups == 1 && ifLess(pixels, out, 1, 0) == 1) {
    const Value right = reshape(moveAxis(patches, 2, -1), {batch.size, pixels, in * taps});
    const Value left = transposeMatrix(reshape(dy, {batch.size, pixels, out}));
    const Value filed = reshape(make(kMatmul, {left, right}, attributes),
                                joined({batch.size, out, in}, window.taps));
    return moveAxis(moveAxis(filed, 2, -1), 1, -1);
  }
  const auto byGroup = [&](Value all, Dim width) {
    return reshape(groups > 1 ? moveAxis(all, -2, 1) : all, {batch.size * groups, pixels, width});
  };
  const Value products =
      make(kMatmul, {transposeMatrix(byGroup(patches, taps * in)), byGroup(dy, out)}, attributes);
  if (groups == 1) return products;
  return moveAxis(reshape(products, {batch.size, groups, taps * in, out}), 1, 2);
}

/// Any two of x, the filter and y (0, 1 and 2) share an axis that the third lacks: the samples, the
/// output channels, or the input channels of a group. The batch joins the axis that its operand
/// shares with the result. A batch of both operands is more groups.
template <int first, int second>
Values batchConvolution(const Node& node, const Batch& batch) {
  const int64_t groups = node.integer("groups");
  const int64_t last = node.input(0).rank() - 1;
  const bool both = batch.members[0] && batch.members[1];
  if (both && node.is(kConvFilterGrad)) return {filterGradsOf(node, batch)};
  const int shared = batch.members[0] ? second : first;
  const auto placeIn = [&](int role) -> std::pair<int64_t, int64_t> {
    if (both) return {last, 1};
    if (shared == 1) return {0, 1};
    return shared == 2 && role == 1 ? std::pair{last - 1, int64_t{1}} : std::pair{last, groups};
  };
  Values inputs = node.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!batch.members[i]) continue;
    const auto [axis, parts] = placeIn(i == 0 ? first : second);
    inputs[i] = foldInto(batch.members[i], batch.size, inputs[i].shape(), axis, parts);
  }
  const Value result = slide(node.op(), inputs, slidingOf(node),
                             {{"groups", both ? groups * batch.size.get() : groups}})[0];
  const auto [axis, parts] = placeIn(3 - first - second);
  return {unfoldFrom(result, batch.size, node.shape(), axis, parts)};
}

Values batchPool(const Node& node, const Batch& batch) {
  const Value x = foldInto(batch.members[0], batch.size, node.input(0).shape(), 0);
  return node.graph().add(node.op(), {x}, node.attributes(), node.dims());
}

}  // namespace

// The gradients of each convolution are the other two.
const Primitive kConv = {
    .name = "conv",
    .infer = [](const Node& node) { return Types{convolutionTypes(node)[2]}; },
    .reference = convolutionKernel<0, 1>,
    .gradient = {"ConvGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{sibling(kConvInputGrad, node, g[0], node.input(1)),
                                 sibling(kConvFilterGrad, node, node.input(0), g[0])};
                 }},
    .batch = batchConvolution<0, 1>,
};

const Primitive kConvInputGrad = {
    .name = "conv_input_grad",
    .infer = [](const Node& node) { return Types{convolutionTypes(node)[0]}; },
    .reference = convolutionKernel<2, 1>,
    .gradient = {"ConvTransposeGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{sibling(kConv, node, g[0], node.input(1)),
                                 sibling(kConvFilterGrad, node, g[0], node.input(0))};
                 }},
    .batch = batchConvolution<2, 1>,
};

const Primitive kConvFilterGrad = {
    .name = "conv_filter_grad",
    .infer = [](const Node& node) { return Types{convolutionTypes(node)[1]}; },
    .reference = convolutionKernel<0, 2>,
    .gradient = {"ConvFilterGradGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{sibling(kConvInputGrad, node, node.input(1), g[0]),
                                 sibling(kConv, node, node.input(0), g[0])};
                 }},
    .batch = batchConvolution<0, 2>,
};

const Primitive kMaxPool = {
    .name = "max_pool",
    .infer =
        [](const Node& node) {
          const Type y = pooledType(node);
          const Dim positions = countOf(slidingOf(node).input);
          require(!positions.isStatic() || positions.get() <= INT32_MAX,
                  "an image to pool has more than 2^31 positions");
          return Types{y, {DType::int32, y.shape}};
        },
    .reference = maxPoolKernel,
    .gradient = {"MaxPoolGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{sibling(kMaxPoolGrad, node, g[0], node.output(1))};
                 }},
    .batch = batchPool,
};

const Primitive kMaxPoolGrad = {
    .name = "max_pool_grad",
    .infer = [](const Node& node) { return Types{pooledType(node)}; },
    .expand = expandMaxPoolGrad,
};

const Primitive kSumPool = {
    .name = "sum_pool",
    .infer = [](const Node& node) { return Types{pooledType(node)}; },
    .reference = sumPoolKernel<false>,
    .gradient = {"SumPoolGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{sumPoolGrad(g[0], slidingOf(node))};
                 }},
    .batch = batchPool,
};

const Primitive kSumPoolGrad = {
    .name = "sum_pool_grad",
    .infer = [](const Node& node) { return Types{pooledType(node)}; },
    .reference = sumPoolKernel<true>,
    .gradient = {"SumPoolGradGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{sumPool(g[0], slidingOf(node))};
                 }},
    .batch = batchPool,
};

Value conv(Value x, Value filter, const Sliding& window, int64_t groups) {
  return slide(kConv, {x, filter}, window, {{"groups", groups}})[0];
}

Value convInputGrad(Value dy, Value filter, const Sliding& window, int64_t groups) {
  return slide(kConvInputGrad, {dy, filter}, window, {{"groups", groups}})[0];
}

Value convFilterGrad(Value x, Value dy, const Sliding& window, int64_t groups) {
  return slide(kConvFilterGrad, {x, dy}, window, {{"groups", groups}})[0];
}

Maxima maxPool(Value x, const Sliding& window) {
  const Values results = slide(kMaxPool, {x}, window);
  return {results[0], results[1]};
}

Value sumPool(Value x, const Sliding& window) { return slide(kSumPool, {x}, window)[0]; }
Value sumPoolGrad(Value dy, const Sliding& window) { return slide(kSumPoolGrad, {dy}, window)[0]; }

Sliding slidingOf(const Node& node) {
  return {node.dims(0, 4), node.dims(1, 4),      node.dims(2, 4),
          node.dims(3, 4), node.ints("strides"), node.ints("dilations")};
}

Window windowOf(const Node& node) {
  const Sliding w = slidingOf(node);
  return {sizesOf(w.input), sizesOf(w.output), sizesOf(w.taps),
          w.strides,        w.dilations,       sizesOf(w.padBefore)};
}

bool hasNoEmptyWindow(const Node& pool) {
  if (!isStatic(pool.dims())) return false;
  const Window w = windowOf(pool);
  return std::ranges::all_of(sequence(0, std::ssize(w.taps)), [&](int64_t i) {
    return w.dilations[i] == 1 && w.input[i] > 0 && w.padBefore[i] < w.taps[i] &&
           (w.output[i] - 1) * w.strides[i] - w.padBefore[i] < w.input[i];
  });
}

ConvShape convShapeOf(const Node& node) {
  const Types types = convolutionTypes(node);
  return {.batch = types[0].shape[0].get(),
          .inChannels = types[0].shape.back().get(),
          .outChannels = types[2].shape.back().get(),
          .groups = node.integer("groups"),
          .window = windowOf(node)};
}

}  // namespace regrad::ops
