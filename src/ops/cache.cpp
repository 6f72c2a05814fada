#include "ops/cache.hpp"

#include <cmath>

#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

/// The rows on `axis` that `appendRows` describes.
Value rowsAfter(Value past, Value fresh, Value start, Dim length, int64_t axis) {
  Graph& graph = fresh.graph();
  Shape row = fresh.shape();
  row[axis] = 1;
  const Value rows = concat({past, fresh, full(graph, row, 0, fresh.dtype())}, axis);
  const Value place = iota(graph, length, axis, fresh.rank());
  const Value later = minimum(place - start, graph.scalar(fresh.dim(axis)));
  Shape sources = fresh.shape();
  std::tie(sources[axis], sources.back()) = std::pair(length, 1);
  const Value source = select(place < start, place, graph.scalar(past.dim(axis)) + later);
  return gather(rows, broadcast(source, sources), axis);
}

Types inferAppend(const Node& node) {
  Type type = concat({node.input(0), node.input(1)}, 2).type();
  type.shape[2] = node.dims()[0];
  return {type};
}

Types inferCached(const Node& node) {
  const Value q = node.input(0), k = node.input(1), v = node.input(2), keys = node.input(3);
  const Value mask = node.input(6);
  const Dim blocks = keys.dim(0), shared = k.dim(1);
  require(mayEqual(k.shape(), {k.dim(0), shared, q.dim(2)}) &&
              mayEqual(v.shape(), {k.dim(0), shared, v.dim(2)}) &&
              mayEqual(keys.shape(), {blocks, shared, k.dim(2), kCacheBlock}) &&
              mayEqual(node.input(4).shape(), {blocks, shared, kCacheBlock, v.dim(2)}) &&
              mayEqual(mask.dim(2), blocks * kCacheBlock) &&
              (mask.dim(1) == 1 || mayEqual(mask.dim(1), q.dim(0))) &&
              (mask.dim(0) == 1 || mayEqual(mask.dim(0), q.dim(1))),
          "the queries, the cache and the mask of attention do not go together");
  return {{DType::float32, {q.dim(0), q.dim(1), v.dim(2)}}};
}

Values expandCached(const Node& node) {
  const Value q = node.input(0), held = node.input(5), mask = node.input(6);
  const Dim queries = q.dim(0), heads = q.dim(1), shared = node.input(1).dim(1);
  const Dim capacity = mask.dim(2);
  const auto all = [&](Value cache, const Ints& order, Value fresh) {
    const Value past = reshape(transpose(cache, order), {shared, capacity, fresh.dim(2)});
    return rowsAfter(cast(past, DType::float32), moveAxis(fresh, 0, 1), held, capacity, 1);
  };
  const Value k = all(node.input(3), {1, 0, 3, 2}, node.input(1));
  const Value v = all(node.input(4), {1, 0, 2, 3}, node.input(2));

  // The heads of a group are more queries of one head.
  const Dim rows = floorDiv(heads, shared) * queries;
  const Value products =
      matmul(reshape(moveAxis(q, 0, 1), {shared, rows, q.dim(2)}), transposeMatrix(k));
  const Value scores = reshape(products, {heads, queries, capacity}) * node.real("scale") + mask;
  const Value inUse =
      iota(node.graph(), capacity, 2, 3) < held + node.graph().scalar(node.input(1).dim(0));
  const Value weights = softmax(select(inUse, scores, -HUGE_VAL), -1);
  const Value y = matmul(reshape(weights, {shared, rows, capacity}), v);
  return {moveAxis(reshape(y, {heads, queries, v.dim(2)}), 0, 1)};
}

}  // namespace

const Primitive kAppendRows = {
    .name = "append_rows",
    .infer = inferAppend,
    .expand =
        [](const Node& node) {
          return Values{rowsAfter(node.input(0), node.input(1), node.input(2), node.dims()[0], 2)};
        },
};

Value appendRows(Value past, Value fresh, Value start, Dim length) {
  return make(kAppendRows, {past, fresh, start}, {}, {length});
}

const Primitive kCachedAttention = {
    .name = "cached_attention",
    .infer = inferCached,
    .expand = expandCached,
};

}  // namespace regrad::ops
