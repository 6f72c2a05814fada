#include "ops/table_rows.hpp"

#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

Types inferTaken(const Node& node) {
  Type type = node.input(0).type();
  type.shape[0] = node.dims()[0];
  return {type};
}

Values expandTaking(const Node& node) {
  const Value table = node.input(0);
  return {node.dims()[0].get() == table.dim(0).get() ? table : gather(table, node.input(1), 0)};
}

Values expandPutting(const Node& node) {
  const Value table = node.input(0), rows = node.input(2);
  if (rows.dim(0).get() == table.dim(0).get()) return {rows};
  return {scatter(table, node.input(1), rows, 0, Combine::replace)};
}

Values expandPlaces(const Node& node) {
  Graph& graph = node.graph();
  const Value list = node.input(1);
  Shape column = list.shape();
  column[0] = node.integer("size");
  const Value nowhere = broadcast(graph.scalar(list.dim(0)), column);
  const Value positions = iota(graph, list.dim(0), 0, list.rank());
  return {gather(scatter(nowhere, list, positions, 0, Combine::replace), node.input(0), 0)};
}

Types likeFirstInput(const Node& node) { return {node.input(0).type()}; }

}  // namespace

const Primitive kTakeRows = {.name = "take_rows", .infer = inferTaken, .expand = expandTaking};
const Primitive kPutRows = {.name = "put_rows", .infer = likeFirstInput, .expand = expandPutting};
const Primitive kPlaces = {.name = "places", .infer = likeFirstInput, .expand = expandPlaces};

bool picksRows(const Node& node) {
  const Value indices = node.input(1);
  return node.integer("axis") == 0 && countOf(subShape(indices.shape(), 1, indices.rank())) == 1;
}

// A row that is taken is moved about twice as often as one in a pass over the table.
Value takeRows(Value table, Value indices) {
  const Dim count = indices.dim(0), size = table.dim(0);
  return make(kTakeRows, {table, indices}, {}, {ifLess(count * 2, size, count, size)});
}

Value putRows(Value table, Value indices, Value rows) {
  return make(kPutRows, {table, indices, rows});
}

Value placesIn(Value indices, Value list, int64_t size) {
  return make(kPlaces, {indices, list}, {{"size", size}});
}

}  // namespace regrad::ops
