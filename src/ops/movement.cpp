#include "ops/movement.hpp"

#include <cstring>
#include <numeric>

#include "ops/batch.hpp"
#include "ops/dims.hpp"
#include "ops/folds.hpp"

namespace regrad::ops {
namespace {

void copyElement(const void* from, int64_t at, void* to, int64_t place, int64_t width) {
  std::memcpy(static_cast<char*>(to) + place * width, static_cast<const char*>(from) + at * width,
              width);
}

int64_t placeOf(const Index& index, const Layout& layout) {
  return std::inner_product(layout.strides.begin(), layout.strides.end(), index.begin(),
                            layout.offset);
}

Kernel readView(const Node& node) {
  Layout layout = viewLayout(node, {0, denseStrides(node.input(0).sizes())});
  return {[=, shape = sizesOf(node.shape()), width = bytesOf(node.dtype())](const Call& call) {
    forEachIndex(shape, [&](const Index& index, int64_t position) {
      copyElement(call.inputs[0], placeOf(index, layout), call.outputs[0], position, width);
    });
  }};
}

Kernel placeInputs(const Node& node) {
  std::vector<std::pair<Ints, Layout>> parts;
  parts.reserve(node.inputs().size());
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    parts.emplace_back(node.input(i).sizes(), placement(node, i));
  }
  const int64_t width = bytesOf(node.dtype());
  return {[=, bytes = product(sizesOf(node.shape())) * width](const Call& call) {
    if (bytes > 0) std::memset(call.outputs[0], 0, bytes);
    for (size_t i = 0; i < parts.size(); ++i) {
      const Layout& layout = parts[i].second;
      forEachIndex(parts[i].first, [&](const Index& index, int64_t position) {
        copyElement(call.inputs[i], position, call.outputs[0], placeOf(index, layout), width);
      });
    }
  }};
}

Layout stepThrough(Layout layout, const Ints& starts, const Ints& sizes, const Ints& steps) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] > 0) layout.offset += starts[axis] * layout.strides[axis];
    // A step that is never taken may be as large as int64 allows.
    if (sizes[axis] > 1) layout.strides[axis] *= steps[axis];
  }
  return layout;
}

/// Checks that `sizes` positions from `starts`, in `steps`, all lie inside `whole`.
void checkBox(const Shape& whole, const Shape& starts, const Shape& sizes, const Ints& steps) {
  const size_t rank = whole.size();
  require(starts.size() == rank && sizes.size() == rank && steps.size() == rank,
          "a slice needs a start, a size and a step for each of {} axes", rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    require(steps[axis] != 0, "a step is 0");
    const Dim last = starts[axis].isStatic() && sizes[axis].isStatic()
                         ? starts[axis] + maxDim(sizes[axis] - 1, 0) * steps[axis]
                         : Dim();
    if (!isStatic({whole[axis], starts[axis], sizes[axis]}) || sizes[axis] == 0) continue;
    const auto [low, high] = std::minmax({starts[axis].get(), last.get()});
    require(low >= 0 && high < whole[axis].get(),
            "positions {} to {} are outside axis {} of size {}", low, high, axis,
            whole[axis].get());
  }
}

Types inferReshape(const Node& node) {
  const Value x = node.input(0);
  if (isStatic(x.shape()) && isStatic(node.dims()) &&
      product(x.sizes()) != product(sizesOf(node.dims()))) {
    fail("cannot reshape {} to {}", toString(x.shape()), toString(node.dims()));
  }
  return {{x.dtype(), node.dims()}};
}

Types inferTranspose(const Node& node) {
  const Value x = node.input(0);
  const Ints& perm = node.ints("perm");
  if (!std::ranges::is_permutation(perm, sequence(0, x.rank()))) {
    fail("{} is not a permutation of the axes of {}", toString(perm), toString(x.shape()));
  }
  return {{x.dtype(), permuted(x.shape(), perm)}};
}

Types inferBroadcast(const Node& node) {
  const Value x = node.input(0);
  const auto stretches = [](Dim from, Dim to) { return from == 1 || mayEqual(from, to); };
  if (!std::ranges::equal(x.shape(), node.dims(), stretches)) {
    fail("cannot broadcast {} to {}", toString(x.shape()), toString(node.dims()));
  }
  return {{x.dtype(), node.dims()}};
}

Types inferSubsample(const Node& node) {
  const Ints& steps = node.ints("steps");
  Shape shape = node.input(0).shape();
  require(steps.size() == shape.size(), "expected a step for each of {} axes", shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    require(steps[axis] > 0, "the step {} is not positive", steps[axis]);
    if (steps[axis] > 1) shape[axis] = floorDiv(shape[axis] - 1, steps[axis]) + 1;
  }
  return {{node.input(0).dtype(), shape}};
}

Types inferConcat(const Node& node) {
  const int64_t axis = node.integer("axis");
  Type result = node.input(0).type();
  Dim length = 0;
  for (const Value part : node.inputs()) {
    bool fits = part.dtype() == result.dtype && part.shape().size() == result.shape.size();
    for (int64_t i = 0; fits && i < part.rank(); ++i) {
      fits = i == axis || mayEqual(part.dim(i), result.shape[i]);
      if (part.dim(i).isStatic()) result.shape[i] = part.dim(i);
    }
    if (!fits) {
      fail("cannot join {} and {} along axis {}", toString(node.input(0).type()),
           toString(part.type()), axis);
    }
    length = length + part.dim(axis);
  }
  result.shape[axis] = length;
  return {result};
}

Values concatGradient(const Node& node, const Values& g) {
  const int64_t axis = node.integer("axis");
  Values gradients;
  for (Dim start = 0; const Value part : node.inputs()) {
    gradients.push_back(sliceAxis(g[0], axis, start, part.dim(axis)));
    start = start + part.dim(axis);
  }
  return gradients;
}

bool isWhole(Value x, const Shape& starts, const Shape& sizes, const Ints& steps) {
  return sizes == x.shape() && starts == Shape(x.rank(), 0) && steps == Ints(x.rank(), 1);
}

Ints distinctAxes(const Ints& axes, int64_t rank) {
  Ints result;
  for (const int64_t axis : axes) {
    require(!contains(result, normalizeAxis(axis, rank)), "axis {} is named twice", axis);
    result.push_back(normalizeAxis(axis, rank));
  }
  std::ranges::sort(result);
  return result;
}

Values batchTranspose(const Node& node, const Batch& batch) {
  const Ints& perm = node.ints("perm");
  const Lifted lifted(node, batch, perm[0] == 0);
  return {transpose(lifted.input(0), lifted.list(lifted.axes(perm), 0))};
}

/// For a slice or a pad.
Values batchBox(const Node& node, const Batch& batch) {
  const Lifted lifted(node, batch, true);
  return {make(node.op(), {lifted.input(0)}, {{"steps", lifted.list(node.ints("steps"), 1)}},
               joined(lifted.list(node.dims(0, 2), 0), lifted.shape(node.dims(1, 2))))};
}

}  // namespace

const Primitive kReshape = {
    .name = "reshape",
    .infer = inferReshape,
    .reference = [](const Node& node) -> Kernel {
      return {[bytes = bytesOf(node.dtype(), product(sizesOf(node.shape())))](const Call& call) {
        if (bytes > 0) std::memcpy(call.outputs[0], call.inputs[0], bytes);
      }};
    },
    .gradient = {"ReshapeGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{reshape(g[0], node.input(0).shape())};
                 }},
    .batch = [](const Node&, const Batch& batch) { return batch.members; },
};

const Primitive kTranspose = {
    .name = "transpose",
    .infer = inferTranspose,
    .reference = readView,
    .gradient = {"TransposeGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{transpose(g[0], inverse(node.ints("perm")))};
                 }},
    .batch = batchTranspose,
};

const Primitive kBroadcast = {
    .name = "broadcast",
    .infer = inferBroadcast,
    .reference = readView,
    .gradient = {"BroadcastGradOp",
                 [](const Node& node, const Values& g) {
                   return Values{sumTo(g[0], node.input(0).shape())};
                 }},
    .batch =
        [](const Node& node, const Batch& batch) {
          const Lifted lifted(node, batch, true);
          return Values{broadcast(lifted.input(0), lifted.shape(node.shape()))};
        },
};

const Primitive kSlice = {
    .name = "slice",
    .infer =
        [](const Node& node) {
          checkBox(node.input(0).shape(), node.dims(0, 2), node.dims(1, 2), node.ints("steps"));
          return Types{{node.input(0).dtype(), node.dims(1, 2)}};
        },
    .reference = readView,
    .gradient = {"SliceGradOp",
                 [](const Node& node, const Values& g) {
                   const Shape& whole = node.input(0).shape();
                   return Values{pad(g[0], node.dims(0, 2), whole, node.ints("steps"))};
                 }},
    .batch = batchBox,
};

const Primitive kSubsample = {
    .name = "subsample",
    .infer = inferSubsample,
    .reference = readView,
    .gradient = {"SubsampleGradOp",
                 [](const Node& node, const Values& g) {
                   const Shape& whole = node.input(0).shape();
                   return Values{pad(g[0], Shape(whole.size(), 0), whole, node.ints("steps"))};
                 }},
    .batch =
        [](const Node& node, const Batch& batch) {
          const Lifted lifted(node, batch, true);
          return Values{subsample(lifted.input(0), lifted.list(node.ints("steps"), 1))};
        },
};

const Primitive kPad = {
    .name = "pad",
    .infer =
        [](const Node& node) {
          checkBox(node.dims(1, 2), node.dims(0, 2), node.input(0).shape(), node.ints("steps"));
          return Types{{node.input(0).dtype(), node.dims(1, 2)}};
        },
    .reference = placeInputs,
    .gradient = {"PadGradOp",
                 [](const Node& node, const Values& g) {
                   const Shape& part = node.input(0).shape();
                   return Values{slice(g[0], node.dims(0, 2), part, node.ints("steps"))};
                 }},
    .batch = batchBox,
};

const Primitive kConcat = {
    .name = "concat",
    .infer = inferConcat,
    .reference = placeInputs,
    .gradient = {"ConcatGradOp", concatGradient},
    .batch = batchAlongAxis,
};

Value reshape(Value x, const Shape& shape) {
  return x.shape() == shape ? x : make(kReshape, {x}, {}, shape);
}

Value unsqueeze(Value x, const Ints& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : distinctAxes(axes, x.rank() + std::ssize(axes))) {
    shape.insert(shape.begin() + axis, 1);
  }
  return reshape(x, shape);
}

Value squeeze(Value x, const Ints& axes) {
  const Ints dropped = distinctAxes(axes, x.rank());
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!contains(dropped, axis)) {
      shape.push_back(x.dim(axis));
    } else if (!mayEqual(x.dim(axis), 1)) {
      fail("cannot squeeze axis {} of {}", axis, toString(x.shape()));
    }
  }
  return reshape(x, shape);
}

Value withRank(Value x, int64_t rank) {
  if (x.rank() > rank) fail("{} has more than {} axes", toString(x.shape()), rank);
  return reshape(x, joined(Shape(rank - x.rank(), 1), x.shape()));
}

Value alongAxis(Value x, int64_t axis, int64_t rank) {
  if (x.rank() != 1) fail("expected a vector, not a tensor of shape {}", toString(x.shape()));
  const int64_t at = normalizeAxis(axis, rank);
  Shape shape(rank, 1);
  shape[at] = x.dim(0);
  return reshape(x, shape);
}

Value flatten(Value x, int64_t axis) {
  return reshape(
      x, {countOf(subShape(x.shape(), 0, axis)), countOf(subShape(x.shape(), axis, x.rank()))});
}

Value transpose(Value x, const Ints& perm) {
  return perm == sequence(0, x.rank()) ? x : make(kTranspose, {x}, {{"perm", perm}});
}

Value moveAxis(Value x, int64_t from, int64_t to) {
  from = normalizeAxis(from, x.rank());
  to = normalizeAxis(to, x.rank());
  Ints perm = sequence(0, x.rank());
  perm.erase(perm.begin() + from);
  perm.insert(perm.begin() + to, from);
  return transpose(x, perm);
}

Value transposeMatrix(Value x) { return moveAxis(x, -1, -2); }

Value broadcast(Value x, const Shape& shape) {
  x = withRank(x, std::ssize(shape));
  return x.shape() == shape ? x : make(kBroadcast, {x}, {}, shape);
}

Value slice(Value x, const Shape& starts, const Shape& sizes, const Ints& steps) {
  if (isWhole(x, starts, sizes, steps)) return x;
  return make(kSlice, {x}, {{"steps", steps}}, joined(starts, sizes));
}

Value sliceAxis(Value x, int64_t axis, Dim start, Dim size, int64_t step) {
  axis = normalizeAxis(axis, x.rank());
  Shape starts(x.rank(), 0);
  Shape sizes = x.shape();
  Ints steps(x.rank(), 1);
  std::tie(starts[axis], sizes[axis], steps[axis]) = std::tuple(start, size, step);
  return slice(x, starts, sizes, steps);
}

Value reverse(Value x, int64_t axis) {
  return sliceAxis(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
}

Value subsample(Value x, const Ints& steps) {
  return steps == Ints(x.rank(), 1) ? x : make(kSubsample, {x}, {{"steps", steps}});
}

Value pad(Value x, const Shape& starts, const Shape& sizes, const Ints& steps) {
  if (isWhole(x, starts, sizes, steps)) return x;
  return make(kPad, {x}, {{"steps", steps}}, joined(starts, sizes));
}

Value concat(const Values& parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to join");
  axis = normalizeAxis(axis, parts[0].rank());
  return parts.size() == 1 ? parts[0] : make(kConcat, parts, {{"axis", axis}});
}

bool isStridedView(const Node& node) {
  return node.is(kTranspose) || node.is(kBroadcast) || node.is(kSlice) || node.is(kSubsample);
}

Layout viewLayout(const Node& node, Layout input) {
  const Ints& sizes = node.output().sizes();
  if (node.is(kTranspose)) return {input.offset, permuted(input.strides, node.ints("perm"))};
  if (node.is(kBroadcast)) {
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (node.input(0).dim(axis) == 1) input.strides[axis] = 0;
    }
    return input;
  }
  const Ints starts = node.is(kSlice) ? sizesOf(node.dims(0, 2)) : Ints(sizes.size(), 0);
  return stepThrough(std::move(input), starts, sizes, node.ints("steps"));
}

Layout placement(const Node& node, size_t i) {
  Layout whole{0, denseStrides(sizesOf(node.shape()))};
  if (node.is(kPad)) {
    return stepThrough(whole, sizesOf(node.dims(0, 2)), node.input(0).sizes(), node.ints("steps"));
  }
  const int64_t axis = node.integer("axis");
  for (size_t before = 0; before < i; ++before) {
    whole.offset += node.input(before).dim(axis).get() * whole.strides[axis];
  }
  return whole;
}

}  // namespace regrad::ops
