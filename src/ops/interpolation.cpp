#include "ops/interpolation.hpp"

#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

Types infer(const Node& node) {
  Type type = node.input(0).type();
  require(node.input(1).rank() == 2 && node.input(2).dtype() == type.dtype,
          "{} takes a matrix of positions, and weights of its operand's type", node.op().name);
  type.shape[node.integer("axis")] = node.is(kInterpolate) ? node.input(1).dim(1) : node.dims()[0];
  return {type};
}

/// One tap of the positions or the weights, along the node's axis.
Value tapOf(const Node& node, size_t input, int64_t tap) {
  const Value row = reshape(sliceAxis(node.input(input), 0, tap, 1), {node.input(input).dim(1)});
  return alongAxis(row, node.integer("axis"), node.input(0).rank());
}

Values expand(const Node& node) {
  Value y;
  for (int64_t tap = 0; tap < node.input(1).dim(0).get(); ++tap) {
    const Value term =
        gather(node.input(0), tapOf(node, 1, tap), node.integer("axis")) * tapOf(node, 2, tap);
    y = y ? y + term : term;
  }
  return {y};
}

Values expandGrad(const Node& node) {
  Value dx = full(node.graph(), node.shape(), 0, node.dtype());
  for (int64_t tap = 0; tap < node.input(1).dim(0).get(); ++tap) {
    dx = scatter(dx, tapOf(node, 1, tap), node.input(0) * tapOf(node, 2, tap), node.integer("axis"),
                 Combine::add);
  }
  return {dx};
}

// Each op is linear, and the transpose of the other.
Values gradient(const Node& node, const Values& g) {
  const Values inputs = {g[0], node.input(1), node.input(2)};
  const Dim size = node.input(0).dim(node.integer("axis"));
  return {node.is(kInterpolate) ? make(kInterpolateGrad, inputs, node.attributes(), {size})
                                : make(kInterpolate, inputs, node.attributes()),
          {},
          {}};
}

Types inferBlend(const Node& node) {
  const Value table = node.input(0);
  require(table.rank() == 2 && node.inputs().size() >= 3 && node.inputs().size() % 2 == 1,
          "{} takes a matrix, and the positions and weights of each tap", node.op().name);
  return {{table.dtype(), joined(node.input(1).shape(), {table.dim(1)})}};
}

struct BlendedTap {
  BlendedTap(const Node& node, size_t input)
      : counts(unsqueeze(node.input(input) >= 0, {-1})),
        position(maximum(node.input(input), 0)),
        weight(unsqueeze(node.input(input + 1), {-1})),
        row(take(node.input(0), position, 0)) {}

  Value counts, position, weight, row;
};

Values expandBlend(const Node& node) {
  Value y;
  for (size_t i = 1; i < node.inputs().size(); i += 2) {
    const BlendedTap tap(node, i);
    const Value term = select(tap.counts, tap.row * tap.weight, 0);
    y = y ? y + term : term;
  }
  return {y};
}

Values blendGradient(const Node& node, const Values& g) {
  Values gradients = {full(node.graph(), node.input(0).shape(), 0, node.dtype())};
  const int64_t last = g[0].rank() - 1;
  for (size_t i = 1; i < node.inputs().size(); i += 2) {
    const BlendedTap tap(node, i);
    gradients[0] =
        scatter(gradients[0], flatten(tap.position, last),
                flatten(select(tap.counts, g[0] * tap.weight, 0), last), 0, Combine::add);
    gradients.emplace_back();
    gradients.push_back(
        squeeze(select(tap.counts, reduce(kSum, g[0] * tap.row, {last}), 0), {last}));
  }
  return gradients;
}

}  // namespace

const Primitive kInterpolate = {
    .name = "interpolate",
    .infer = infer,
    .expand = expand,
    .gradient = {"InterpolateGradOp", gradient},
};

const Primitive kInterpolateGrad = {
    .name = "interpolate_grad",
    .infer = infer,
    .expand = expandGrad,
    .gradient = {"InterpolateGradGradOp", gradient},
};

const Primitive kBlendRows = {
    .name = "blend_rows",
    .infer = inferBlend,
    .expand = expandBlend,
    .gradient = {"BlendRowsGradOp", blendGradient},
};

Value interpolate(Value x, Value positions, Value weights, int64_t axis) {
  return make(kInterpolate, {x, positions, weights}, {{"axis", axis}});
}

}  // namespace regrad::ops
