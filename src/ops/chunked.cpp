#include "ops/chunked.hpp"

#include "ir/rewriter.hpp"
#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

Types inferInChunks(const Node& node) {
  const RowFunction& function = rowFunctionOf(node);
  Types types;
  for (const Value result : function.results)
    types.push_back({result.dtype(), {node.input(0).dim(0), result.dim(1)}});
  for (const RowFunction::Total& total : function.totals)
    types.push_back({DType::float32, {total.left.dim(1), total.right.dim(1)}});
  return types;
}

Values expandInChunks(const Node& node) {
  const RowFunction& function = rowFunctionOf(node);
  Values rows = function.of({node.inputs().begin() + 1, node.inputs().end()});
  for (Value& x : rows) x = select(node.input(0), 0, x);
  Values outputs(rows.begin(), rows.begin() + std::ssize(function.results));
  for (size_t next = outputs.size(); next < rows.size(); next += 2)
    outputs.push_back(matmul(transposeMatrix(rows[next]), rows[next + 1]));
  return outputs;
}

}  // namespace

const Primitive kInChunks = {.name = "in_chunks", .infer = inferInChunks, .expand = expandInChunks};

Values RowFunction::of(const Values& operands) const {
  Graph& target = operands[0].graph();
  Rewriter rewriter(target);
  rewriter.substitute(rows.value(), target.scalar(operands[0].dim(0)));
  for (size_t i = 0; i < operands.size(); ++i)
    rewriter.substitute(i < cut.size() ? cut[i] : whole[i - cut.size()], operands[i]);
  Values wanted = results;
  for (const Total& total : totals) {
    wanted.push_back(total.left);
    wanted.push_back(total.right);
  }
  return rewriter(wanted);
}

}  // namespace regrad::ops
