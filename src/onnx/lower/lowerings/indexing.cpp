#include "onnx/lower/lowerings/elements.hpp"
#include "onnx/lower/lowerings/padding.hpp"

namespace regrad::onnx {
namespace {

Value gatherOp(const OnnxNode& node) { return take(node.input(0), node.input(1), node.axis(0)); }

/// The indices of GatherElements and ScatterElements may cover only a corner of the other axes.
Shape coveredShape(Value x, Value indices, int64_t axis) {
  requireRank("the indices", indices, x.rank(), x.rank());
  Shape covered = indices.shape();
  covered[axis] = x.dim(axis);
  return covered;
}

Value corner(Value x, const Shape& sizes) {
  return slice(x, Shape(x.rank(), 0), sizes, Ints(x.rank(), 1));
}

Value gatherElements(const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = node.axis(0);
  return gather(corner(x, coveredShape(x, node.input(1), axis)), node.input(1), axis);
}

/// The mean of each element and its updates. That of integers is rounded down.
Value scatterMean(Value x, Value indices, Value updates, int64_t axis) {
  require(x.dtype() != DType::boolean, "bool has no mean");
  const DType wide = isFloat(x.dtype())    ? widened(x).dtype()
                     : isSigned(x.dtype()) ? DType::int64
                                           : DType::uint64;
  const Value base = cast(x, wide), terms = cast(updates, wide);
  const Value count = scatter(onesLike(base), indices, onesLike(terms), axis, Combine::add);
  Value sums = scatter(base, indices, terms, axis, Combine::add);
  if (!isFloat(wide)) sums = sums - apply(Scalar::mod, {sums, count});
  return cast(sums / count, x.dtype());
}

/// Scatters with the node's "reduction", whose first names are in the order of Combine.
Value combineInto(const OnnxNode& node, Value x, Value indices, Value updates, int64_t axis) {
  const int how = node.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (how == 0) return overwrite(x, indices, updates, axis);
  const std::string_view name = node.text("reduction");
  const int64_t since = name == "mean" ? 29 : 16;
  require(node.opset() >= since, "the reduction '{}' needs opset {}", name, since);
  require(isComputable(x.dtype()), "{} has no reduction '{}'", dtype_name(x.dtype()), name);
  if (name == "mean") return scatterMean(x, indices, updates, axis);
  return scatter(x, indices, updates, axis, Combine{how});
}

Value scatterElements(const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = node.axis(0);
  const Shape covered = coveredShape(x, node.input(1), axis);
  const Value updates = expectShape(node.input(2), node.input(1).shape(), "'updates'");
  const Value updated = combineInto(node, corner(x, covered), node.input(1), updates, axis);
  if (covered == x.shape()) return updated;
  const auto placed = [&](Value part) {
    return pad(part, Shape(x.rank(), 0), x.shape(), Ints(x.rank(), 1));
  };
  return choose(placed(full(node.graph(), covered, 1, DType::boolean)), placed(updated), x);
}

/// What the index tuples of GatherND and ScatterND pick, as rows of a table.
struct Rows {
  Value table;    ///< the data, with all the axes that are indexed made into the first
  Value indices;  ///< one for each tuple
};

Rows rowsOf(Value x, Value tuples, int64_t batchAxes) {
  requireRank("the indices", tuples, 1);
  require(batchAxes >= 0 && batchAxes < tuples.rank(), "batch_dims is {}, for indices of {} axes",
          batchAxes, tuples.rank());
  const int64_t indexed = batchAxes + tuples.dim(-1).get();
  require(indexed <= x.rank(), "it indexes {} axes of {}", indexed, x.rank());
  const Shape outer = subShape(tuples.shape(), 0, tuples.rank() - 1);

  Value row = full(x.graph(), outer, 0, DType::int64);
  for (int64_t axis = 0; axis < indexed; ++axis) {
    const Dim size = x.dim(axis);
    require(axis >= batchAxes || mayEqual(size, outer[axis]),
            "the data and the indices differ on batch axis {}", axis);
    const Value index =
        axis < batchAxes
            ? iota(x.graph(), size, axis, std::ssize(outer))
            : checkedIndices(reshape(sliceAxis(tuples, -1, axis - batchAxes, 1), outer), size);
    row = row * numberLike(row, size) + index;
  }
  const Dim rows = countOf(subShape(x.shape(), 0, indexed));
  return {reshape(x, joined({rows}, subShape(x.shape(), indexed, x.rank()))), row};
}

Value gatherNd(const OnnxNode& node) {
  const Rows rows = rowsOf(node.input(0), node.input(1), node.integer("batch_dims"));
  return take(rows.table, rows.indices, 0);
}

Value scatterNd(const OnnxNode& node) {
  const auto [table, indices] = rowsOf(node.input(0), node.input(1), 0);
  const Shape row = subShape(table.shape(), 1, table.rank());
  const Value given = expectShape(node.input(2), joined(indices.shape(), row), "'updates'");
  const Dim count = countOf(indices.shape());
  const Value list = alongAxis(reshape(indices, {count}), 0, table.rank());
  const Value updates = reshape(given, joined({count}, row));
  return reshape(combineInto(node, table, list, updates, 0), node.input(0).shape());
}

Value oneHot(const OnnxNode& node) {
  const Value depth = cast(node.scalarInput(1), DType::int64);
  const Value values = requireShape("'values'", node.input(2), {2});
  const int64_t axis = normalizeAxis(node.integer("axis", -1), node.input(0).rank() + 1);
  const Value given = unsqueeze(cast(node.input(0), DType::int64), {axis});
  const Value hot = node.opset() < 11 ? given : select(given < 0, given + depth, given);
  const Value classes = iota(node.graph(), elementsOf(depth)[0], axis, given.rank());
  return choose(equal(hot, classes), sliceAxis(values, 0, 1, 1), sliceAxis(values, 0, 0, 1));
}

/// The results are sorted even where the node does not ask for that.
Values topK(const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = node.axis(-1);
  const Dim k = node.has("k") ? node.integer("k") : elementsOf(node.scalarInput(1))[0];
  const Value best = argSort(x, axis, node.flag("largest", true), k);
  return {gather(x, best, axis), best};
}

Value reverseSequence(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 2);
  const int64_t batch = node.integer("batch_axis", 1);
  const int64_t time = node.integer("time_axis", 0);
  require((batch == 0 || batch == 1) && time == 1 - batch,
          "batch_axis and time_axis must be 0 and 1, in either order");
  const Value given = requireShape("sequence_lens", node.input(1), {x.dim(batch)});
  const Value lengths = alongAxis(checkedPadding(given), batch, x.rank());
  const Value t = iota(node.graph(), x.dim(time), time, x.rank());
  return gather(x, select(t < lengths, lengths - 1 - t, t), time);
}

constexpr Op kOps[] = {
    {"Gather", 1, gatherOp, "T index | T: all string bf16@13 narrow@19", "axis:int"},
    {"GatherElements", 11, gatherElements, "T index | T: all string bf16@13 narrow@19", "axis:int"},
    {"GatherND", 11, gatherNd, "T I | T: all string bf16@13 narrow@19 | I: int64 int32@29",
     "batch_dims:int@12"},
    {"Scatter", {9, 11}, scatterElements, "T index T | T: all string", "axis:int"},
    {"ScatterElements", 11, scatterElements, "T index T | T: all string bf16@13 narrow@19",
     "axis:int reduction:string@16"},
    {"ScatterND", 11, scatterNd, "T I T | T: all string bf16@13 narrow@19 | I: int64 int32@29",
     "reduction:string@16"},
    {"OneHot", 9, oneHot, "numbers numbers T | T: all string bf16@28", "axis:int"},
    {"TopK", 1, topK, "T int64@10 -> 2 | T: floats integers@11 bf16@24",
     "axis:int k:int!<10 largest:int@11 sorted:int@11"},
    {"ReverseSequence", 10, reverseSequence, "T int64 | T: all string bf16@28",
     "batch_axis:int time_axis:int"},
};

}  // namespace

OpTable indexingOps() { return kOps; }

}  // namespace regrad::onnx
