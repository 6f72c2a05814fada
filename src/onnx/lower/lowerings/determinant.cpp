#include "onnx/lower/lowerings/common.hpp"

// Gaussian elimination with complete pivoting, down to a 3 x 3 block that cofactors expand with no
// division. A pivot is zero only where all of its block is. The determinant of that block then
// vanishes to at least the fourth order, as does what is computed in its place. So the first three
// derivatives are right for every matrix, and all are where the rank falls short by 3 or less.

namespace regrad::onnx {
namespace {

constexpr int64_t kCofactorSize = 3;

Value block(Value a, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  return slice(a, {0, row, column}, {a.dim(0), rows, columns}, {1, 1, 1});
}

/// Of the last rows of `a`, as many as there are `columns`.
Value byCofactors(Value a, const Ints& columns) {
  const int64_t row = a.dim(1).get() - std::ssize(columns);
  Value result = full(a.graph(), {a.dim(0), 1, 1}, columns.empty() ? 1 : 0, a.dtype());
  for (size_t i = 0; i < columns.size(); ++i) {
    Ints others = columns;
    others.erase(others.begin() + i);
    const Value term = block(a, row, 1, columns[i], 1) * byCofactors(a, others);
    result = i % 2 == 0 ? result + term : result - term;
  }
  return result;
}

/// Swaps rows and columns to bring the largest element first. Each swap negates `factor`.
Value pivoted(Value a, int64_t n, Value& factor) {
  const Value flat = flatten(a, 1);
  const Value largest = unsqueeze(argMax(abs(flat), 1), {2});
  const auto swapped = [&](Value first, int64_t axis) {
    factor = select(equal(first, 0), factor, -factor);
    const Value i = iota(a.graph(), n, axis, 3);
    return select(equal(i, 0), first, select(equal(i, first), 0, i));
  };
  const Value rows = swapped(largest / n, 1);
  const Value columns = swapped(apply(Scalar::mod, {largest, n}), 2);
  return reshape(gather(flat, flatten(rows * n + columns, 1), 1), a.shape());
}

Value determinant(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 2);
  int64_t n = x.dim(-1).get();
  const Shape batch = subShape(x.shape(), 0, x.rank() - 2);
  const Value square = expectShape(x, joined(batch, {n, n}), "the input");
  Value a = reshape(widened(square), {countOf(batch), n, n});
  Value factor = node.graph().scalar(1, a.dtype());
  while (n > kCofactorSize) {
    a = pivoted(a, n--, factor);
    const Value pivot = block(a, 0, 1, 0, 1);
    const Value multipliers = block(a, 1, n, 0, 1) / select(equal(pivot, 0), 1, pivot);
    a = block(a, 1, n, 1, n) - multipliers * block(a, 0, 1, 1, n);
    factor = factor * pivot;
  }
  return cast(reshape(factor * byCofactors(a, sequence(0, n)), batch), x.dtype());
}

constexpr Op kOps[] = {
    {"Det", 11, determinant, kFloat22},
};

}  // namespace

OpTable determinantOps() { return kOps; }

}  // namespace regrad::onnx
