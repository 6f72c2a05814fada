#include "onnx/lower/lowerings/common.hpp"
#include "ops/routed.hpp"

namespace regrad::onnx {
namespace {

Value matMul(const OnnxNode& node) { return matmul(node.input(0), node.input(1)); }

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  return isFloat(x.dtype()) ? x * factor : cast(asReal(x) * factor, x.dtype());
}

Value gemm(const OnnxNode& node) {
  Value a = node.input(0);
  Value b = node.input(1);
  const Value c = node.input(2);
  const bool anyRank = node.opset() >= 29;
  if (!anyRank && a.rank() == 1) a = unsqueeze(a, {node.flag("transA") ? 1 : 0});
  requireRank("A", a, anyRank ? 1 : 2, anyRank ? kMaxRank : 2);
  requireRank("B", b, 2, 2);
  if (node.flag("transA") && a.rank() > 1) a = transposeMatrix(a);
  if (node.flag("transB")) b = transposeMatrix(b);
  const Value y = scaled(matmul(a, b), node.real("alpha", 1));
  if (!c || node.real("beta", 1) == 0) return y;
  requireBroadcastsTo("C", c, y.shape());
  return y + scaled(c, node.real("beta", 1));
}

Value groupedMatMul(const OnnxNode& node) {
  const Value x = node.input(0);
  const Value chosen = node.input(2);
  requireRank("the input", x, 2, 2);
  requireRank("the weights", node.input(1), 3, 3);
  requireRank("group_indices", chosen, 2, 2);
  const Value w = node.input(1);
  const Shape pairs = {x.dim(0), chosen.dim(1)};
  const Value groups = checkedIndices(expectShape(chosen, pairs, "group_indices"), w.dim(0));
  const Value rows = flatten(broadcast(unsqueeze(widened(x), {1}), joined(pairs, {x.dim(1)})), 2);
  Value y = routedMatmul(rows, reshape(groups, {rows.dim(0)}), widened(w), node.flag("transB"));
  y = cast(reshape(y, joined(pairs, {y.dim(1)})), x.dtype());
  if (!node.input(3)) return y;
  return y + take(expectShape(node.input(3), {w.dim(0), y.dim(2)}, "the bias"), groups, 0);
}

constexpr Op kOps[] = {
    {"GroupedMatMul", 29, groupedMatMul, "T T index T? | T: floats bf16", "transB:int"},
    {"MatMul", 1, matMul, "T T | T: floats wide@9 bf16@13"},
    {"Gemm", 1, gemm, "T T T<11 T?@11 | T: floats wide@9 bf16@13",
     "alpha:float beta:float transA:int transB:int broadcast:int<7"},
};

}  // namespace

OpTable matrixOps() { return kOps; }

}  // namespace regrad::onnx
