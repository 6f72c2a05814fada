#include "onnx/lower/lowerings/common.hpp"

// Running sums and products along an axis.

namespace regrad::onnx {
namespace {

/// Each element combined with all those before it, in strides that double. Nothing is divided, so
/// the derivatives of a product are right at zeros too.
Value scan(Value x, int64_t axis, Value (*combine)(Value, Value)) {
  const int64_t size = x.dim(axis).get();
  const Shape shape = x.shape();
  for (int64_t by = 1; by < size; by *= 2) {
    const Value later =
        combine(sliceAxis(x, axis, 0, size - by), sliceAxis(x, axis, by, size - by));
    x = concat({sliceAxis(x, axis, 0, by), later}, axis);
  }
  return reshape(x, shape);
}

Value cumSumOp(const OnnxNode& node) {
  const int64_t axis = intsOf(node.scalarInput(1))[0];
  return cumSum(node.input(0), axis, node.flag("exclusive"), node.flag("reverse"));
}

Value cumProd(const OnnxNode& node) {
  Value x = widened(node.input(0));
  const int64_t axis = normalizeAxis(intsOf(node.scalarInput(1))[0], x.rank());
  const auto directed = [&](Value v) { return node.flag("reverse") ? reverse(v, axis) : v; };
  x = directed(x);
  if (node.flag("exclusive")) {
    const Dim size = x.dim(axis);
    x = sliceAxis(concat({onesLike(sliceAxis(x, axis, 0, minDim(size, 1))), x}, axis), axis, 0,
                  size);
  }
  return cast(directed(scan(x, axis, [](Value a, Value b) { return a * b; })),
              node.input(0).dtype());
}

/// log(e^a + e^b). Equal infinities have no difference, and give themselves.
Value logAddExp(Value a, Value b) {
  const Value high = select(a > b, a, b);
  const Value gap = select(equal(a, b) & isInf(a), 0, select(a > b, b, a) - high);
  return high + log1p(exp(gap));
}

Value logCumSumExp(const OnnxNode& node) {
  return cast(scan(widened(node.input(0)), node.axis(0), logAddExp), node.input(0).dtype());
}

constexpr Op kOps[] = {
    {"CumSum", 11, cumSumOp, "T index | T: float32 float64 wide float16@14 bf16@14",
     "exclusive:int reverse:int"},
    {"CumProd", 26, cumProd, "T index | T: floats bf16 wide", "exclusive:int reverse:int"},
    {"LogCumSumExp", 29, logCumSumExp, kFloat13, "axis:int"},
};

}  // namespace

OpTable scanOps() { return kOps; }

}  // namespace regrad::onnx
