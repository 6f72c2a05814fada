#include "ops/rounded_products.hpp"

#include "base/codes.hpp"
#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

Shape withLast(Value x, const Shape& last) {
  return joined(subShape(x.shape(), 0, x.rank() - 1), last);
}

Types inferRoundBlocks(const Node& node) {
  const Value x = node.input(0);
  const Type perBlock{x.dtype(), withLast(x, {floorDiv(x.dim(-1), node.integer("size"))})};
  return {{DType::int8, x.shape()}, perBlock, perBlock};
}

Values expandRoundBlocks(const Node& node) {
  const Value x = node.input(0);
  const Value blocks = reshape(x, joined(node.output(1).shape(), {node.integer("size")}));
  const Value reach = maximum(reduceMax(abs(blocks), {-1}), kLeastReach);
  const Value codes = round(blocks * (127 / reach)), steps = reach / 127;
  return {reshape(cast(codes, DType::int8), x.shape()), squeeze(steps, {-1}),
          squeeze(steps * sum(codes, {-1}), {-1})};
}

Types inferRoundedMatmul(const Node& node) {
  return {{node.input(1).dtype(), withLast(node.input(0), {node.input(3).dim(0)})}};
}

Values expandRoundedMatmul(const Node& node) {
  const Value codes = node.input(0), steps = node.input(1);
  const PackedMatrix w = packedMatrixOf(node, 3);
  const Value blocks = reshape(codes, joined(steps.shape(), {blockSizeOf(w)}));
  const Value x = cast(blocks, steps.dtype()) * unsqueeze(steps, {steps.rank()});
  return {packedMatmul(reshape(x, codes.shape()), w)};
}

}  // namespace

const Primitive kRoundBlocks = {
    .name = "round_blocks",
    .infer = inferRoundBlocks,
    .expand = expandRoundBlocks,
};

const Primitive kRoundedMatmul = {
    .name = "rounded_matmul",
    .infer = inferRoundedMatmul,
    .expand = expandRoundedMatmul,
};

Value roundedMatmul(Value x, const PackedMatrix& w) {
  Values inputs = x.graph().add(kRoundBlocks, {x}, {{"size", blockSizeOf(w).get()}});
  inputs.insert(inputs.end(), {w.codes, w.scales});
  if (w.zeros) inputs.push_back(w.zeros);
  return make(kRoundedMatmul, inputs, {{"bits", w.bits}});
}

}  // namespace regrad::ops
