#include "ops/matmul.hpp"

#include "base/element.hpp"
#include "ops/batch.hpp"
#include "ops/dims.hpp"
#include "ops/movement.hpp"

namespace regrad::ops {
namespace {

Shape batchOf(Value x) { return subShape(x.shape(), 0, x.rank() - 2); }

Types infer(const Node& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (a.dtype() != b.dtype() || !mayEqual(a.dim(-1), b.dim(-2)) ||
      (b.rank() > 2 && !mayEqual(batchOf(a), batchOf(b)))) {
    fail("cannot multiply matrices {} and {}", toString(a.type()), toString(b.type()));
  }
  return {{a.dtype(), joined(batchOf(a), {a.dim(-2), b.dim(-1)})}};
}

Kernel reference(const Node& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  const int64_t m = a.dim(-2).get();
  const int64_t k = a.dim(-1).get();
  const int64_t n = b.dim(-1).get();
  const int64_t rows = product(sizesOf(batchOf(a))) * m;
  const int64_t matrixStride = b.rank() > 2 ? k * n : 0;
  const DType dtype = node.dtype();
  const auto loops = [&]<class T>(T) -> Kernel {
    return {[=](const Call& call) {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < n; ++column) {
          const int64_t top = row / m * matrixStride + column;
          T total = 0;
          for (int64_t i = 0; i < k; ++i) {
            total += loadElement<T>(dtype, call.inputs[0], row * k + i) *
                     loadElement<T>(dtype, call.inputs[1], top + i * n);
          }
          storeElement(dtype, call.outputs[0], row * n + column, total);
        }
      }
    }};
  };
  return isFloat(dtype) ? loops(double{}) : loops(uint64_t{});
}

Values gradient(const Node& node, const Values& g) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  // One matrix that serves the whole batch gets its gradient from one product over all rows.
  const auto rowsOf = [&](Value x) { return b.rank() == 2 ? flatten(x, x.rank() - 1) : x; };
  return {make(kMatmul, {g[0], transposeMatrix(b)}, node.attributes()),
          make(kMatmul, {transposeMatrix(rowsOf(a)), rowsOf(g[0])}, node.attributes())};
}

Values batchRule(const Node& node, const Batch& batch) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  const auto times = [&](const Values& both) { return make(kMatmul, both, node.attributes()); };
  if (b.rank() > 2) return {times(Lifted(node, batch, true).wholes())};
  // Against one matrix, the members are more rows.
  if (!batch.members[1]) return {times({foldInto(batch.members[0], batch.size, a.shape(), 0), b})};
  const Value right = reshape(batch.members[1], joined({batch.size}, b.shape()));
  const Value rows = flatten(a, a.rank() - 1);
  if (!batch.members[0]) {
    return {transposeMatrix(times({transposeMatrix(right), transposeMatrix(rows)}))};
  }
  return {times({reshape(batch.members[0], joined({batch.size}, rows.shape())), right})};
}

}  // namespace

const Primitive kMatmul = {
    .name = "matmul",
    .infer = infer,
    .reference = reference,
    .gradient = {"MatMulGradOp", gradient},
    .batch = batchRule,
};

Value matmul(Value a, Value b) {
  require(a.rank() > 0 && b.rank() > 0, "a scalar is no operand of a matrix product");
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1})), {-1});
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b), {-2});
  if (b.rank() == 2) return make(kMatmul, {a, b});
  const Shape batch = broadcastShapes(batchOf(a), batchOf(b));
  const auto batched = [&](Value x) { return broadcast(x, joined(batch, {x.dim(-2), x.dim(-1)})); };
  return make(kMatmul, {batched(a), batched(b)});
}

}  // namespace regrad::ops
