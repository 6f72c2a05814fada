#include "onnx/lowerings/common.hpp"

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
  requireRank("A", a, 2, 2);
  requireRank("B", b, 2, 2);
  if (node.flag("transA")) a = transposeMatrix(a);
  if (node.flag("transB")) b = transposeMatrix(b);
  const Value y = scaled(matmul(a, b), node.real("alpha", 1));
  if (!c || node.real("beta", 1) == 0) return y;
  requireBroadcastsTo("C", c, y.shape());
  return y + scaled(c, node.real("beta", 1));
}

constexpr Op kOps[] = {
    {"MatMul", 1, matMul, "T T | T: floats wide@9 bf16@13"},
    {"Gemm", 1, gemm, "T T T<11 T?@11 | T: floats wide@9 bf16@13",
     "alpha:float beta:float transA:int transB:int broadcast:int<7"},
};

}  // namespace

OpTable matrixOps() { return kOps; }

}  // namespace regrad::onnx
