#include "ops/routed.hpp"

#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

/// The rows in blocks of one size, each of one route. A block has the rows of an average route,
/// and a route wastes less than one, so the blocks hold at most about twice the rows.
class Blocks {
 public:
  Blocks(Value rowRoutes, Dim count) {
    Graph& graph = rowRoutes.graph();
    const Dim rows = rowRoutes.dim(0);
    size_ = maxDim(floorDiv(rows, count), 1);
    const Value size = graph.scalar(size_);
    const Value column = unsqueeze(rowRoutes, {1});
    const Value members = cast(equal(column, iota(graph, count, 1, 2)), DType::int64);
    const Value taken = (sum(members, {0}) + size - 1) / size;
    const Value ends = cumSum(taken, 1);
    slots_ = gather((ends - taken) * size + cumSum(members, 0, true), column, 1);
    const Value block = iota(graph, minDim(rows, floorDiv(rows, size_) + count), 0, 2);
    routes =
        squeeze(minimum(sum(cast(block >= ends, DType::int64), {1}), graph.scalar(count - 1)), {1});
  }

  /// From [rows, width] to [blocks, size, width], with zeros in the gaps, and back.
  Value spread(Value x) const {
    const Value zeros = full(x.graph(), {routes.dim(0) * size_, x.dim(1)}, 0, x.dtype());
    return reshape(scatter(zeros, slots_, x, 0, Combine::add), {routes.dim(0), size_, x.dim(1)});
  }
  Value collect(Value blocks) const { return gather(flatten(blocks, 2), slots_, 0); }

  Value routes;  ///< of the blocks

 private:
  Dim size_;
  Value slots_;
};

PackedMatrix packedOf(const Node& node) {
  return {node.input(2), node.input(3), node.inputs().size() > 4 ? node.input(4) : Value(),
          node.integer("bits")};
}

/// [count, n, k]
Shape stackShape(const Node& node) {
  if (!node.has("bits")) return node.input(2).shape();
  const PackedMatrix w = packedOf(node);
  return {node.dims()[0], floorDiv(w.codes.dim(0), node.dims()[0]), widthOf(w)};
}

Value outer(Value a, Value routes, Value b, Dim count) {
  return make(kRoutedOuter, {a, routes, b}, {}, {count});
}

Types inferProduct(const Node& node) {
  const Value x = node.input(0);
  const Shape stack = stackShape(node);
  const bool transposed = node.integer("transposed") != 0;
  if (stack.size() != 3 || stack[0] == 0 ||
      x.dtype() != node.input(node.has("bits") ? 3 : 2).dtype() ||
      !mayEqual(x.shape(), {node.input(1).dim(0), stack[transposed ? 2 : 1]})) {
    fail("cannot multiply {} by the matrices {}", toString(x.type()), toString(stack));
  }
  return {{x.dtype(), {x.dim(0), stack[transposed ? 1 : 2]}}};
}

/// The matrices of `routes`. No others are unpacked.
Value matricesOf(const Node& node, Value routes) {
  if (!node.has("bits")) return take(node.input(2), routes, 0);
  const Shape stack = stackShape(node);
  const Value rows =
      unsqueeze(routes, {1}) * numberLike(routes, stack[1]) + iota(node.graph(), stack[1], 1, 2);
  PackedMatrix w = packedOf(node);
  for (Value* part : {&w.codes, &w.scales, &w.zeros}) {
    if (*part) *part = take(*part, reshape(rows, {countOf(rows.shape())}), 0);
  }
  return reshape(unpacked(w), {routes.dim(0), stack[1], stack[2]});
}

Values expandProduct(const Node& node) {
  const Blocks blocks(node.input(1), node.dims()[0]);
  const Value w = matricesOf(node, blocks.routes);
  return {blocks.collect(matmul(blocks.spread(node.input(0)),
                                node.integer("transposed") != 0 ? transposeMatrix(w) : w))};
}

Values productGradient(const Node& node, const Values& g) {
  const Value x = node.input(0), routes = node.input(1);
  const bool transposed = node.integer("transposed") != 0;
  const Value dw = outer(transposed ? g[0] : x, routes, transposed ? x : g[0], node.dims()[0]);
  if (!node.has("bits")) return {routedMatmul(g[0], routes, node.input(2), !transposed), {}, dw};
  Values inputs = node.inputs();
  inputs[0] = g[0];
  const Attributes back = {{"bits", node.integer("bits")}, {"transposed", int64_t{!transposed}}};
  Values gradients = {make(kRoutedMatmul, inputs, back, node.dims()), {}};
  for (const Value part : gradientsOfParts(packedOf(node), dw)) gradients.push_back(part);
  return gradients;
}

Types inferOuter(const Node& node) {
  return {{node.input(0).dtype(), {node.dims()[0], node.input(0).dim(1), node.input(2).dim(1)}}};
}

Values expandOuter(const Node& node) {
  const Blocks blocks(node.input(1), node.dims()[0]);
  const Value parts =
      matmul(transposeMatrix(blocks.spread(node.input(0))), blocks.spread(node.input(2)));
  return {scatter(full(node.graph(), node.shape(), 0, node.dtype()), alongAxis(blocks.routes, 0, 3),
                  parts, 0, Combine::add)};
}

Values outerGradient(const Node& node, const Values& g) {
  return {routedMatmul(node.input(2), node.input(1), g[0], true),
          {},
          routedMatmul(node.input(0), node.input(1), g[0], false)};
}

}  // namespace

const Primitive kRoutedMatmul = {
    .name = "routed_matmul",
    .infer = inferProduct,
    .expand = expandProduct,
    .gradient = {"RoutedMatMulGradOp", productGradient},
};

const Primitive kRoutedOuter = {
    .name = "routed_outer",
    .infer = inferOuter,
    .expand = expandOuter,
    .gradient = {"RoutedOuterGradOp", outerGradient},
};

Value routedMatmul(Value x, Value routes, Value w, bool transposed) {
  return make(kRoutedMatmul, {x, routes, w}, {{"transposed", int64_t{transposed}}}, {w.dim(0)});
}

Value routedMatmul(Value x, Value routes, const PackedMatrix& w, Dim count) {
  Values inputs = {x, routes, w.codes, w.scales};
  if (w.zeros) inputs.push_back(w.zeros);
  return make(kRoutedMatmul, inputs, {{"bits", w.bits}, {"transposed", int64_t{1}}}, {count});
}

}  // namespace regrad::ops
