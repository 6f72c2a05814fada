#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

template <Value (*Fold)(Value, const Ints&)>
Value reduceOp(const OnnxNode& node) {
  const Value x = node.input(0);
  Ints axes = node.axes(1, x.rank()).value_or(Ints());
  if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = sequence(0, x.rank());
  const bool onlyChooses = Fold == reduceMax || Fold == reduceMin;
  const Value result = cast(Fold(onlyChooses ? x : widened(x), axes), x.dtype());
  return node.flag("keepdims", true) ? result : squeeze(result, axes);
}

Value l1(Value x, const Ints& axes) { return lpNorm(x, axes, 1); }

Value l2(Value x, const Ints& axes) { return lpNorm(asReal(x), axes, 2); }

Value sumSquare(Value x, const Ints& axes) { return sum(square(x), axes); }

Value logSum(Value x, const Ints& axes) { return log(sum(asReal(x), axes)); }

/// Any shift gives the same function, so the one that prevents overflow needs no gradient.
Value logSumExp(Value numbers, const Ints& axes) {
  const Value x = asReal(numbers);
  const Value greatest = stopGradient(reduceMax(x, axes));
  const Value shift = select(isInf(greatest), 0, greatest);
  return log(sum(exp(x - shift), axes)) + shift;
}

template <bool Least>
Value argExtremum(const OnnxNode& node) {
  const int64_t axis = node.axis(0);
  const Value found = argMax(node.input(0), axis, Least, node.flag("select_last_index"));
  return node.flag("keepdims", true) ? found : squeeze(found, {axis});
}

constexpr std::string_view kSummable = "T int64?@18 | T: floats wide bf16@13";
constexpr std::string_view kLogarithmic = "T int64?@18 | T: floats wide<28 bf16@13";
constexpr std::string_view kComparable =
    "T int64?@18 | T: floats wide int8@12 uint8@12 bf16@13 bool@20";
constexpr std::string_view kAxes = "axes:ints<18 keepdims:int noop_with_empty_axes:int@18";
constexpr std::string_view kArgAxis = "axis:int keepdims:int select_last_index:int@12";

constexpr Op kOps[] = {
    {"ReduceSum", 1, reduceOp<sum>, "T int64?@13 | T: floats wide bf16@13",
     "axes:ints<13 keepdims:int noop_with_empty_axes:int@13"},
    {"ReduceMean", 1, reduceOp<mean>, kSummable, kAxes},
    {"ReduceProd", 1, reduceOp<prod>, kSummable, kAxes},
    {"ReduceMax", 1, reduceOp<reduceMax>, kComparable, kAxes},
    {"ReduceMin", 1, reduceOp<reduceMin>, kComparable, kAxes},
    {"ReduceL1", 1, reduceOp<l1>, kSummable, kAxes},
    {"ReduceL2", 1, reduceOp<l2>, kSummable, kAxes},
    {"ReduceSumSquare", 1, reduceOp<sumSquare>, kSummable, kAxes},
    {"ReduceLogSum", 1, reduceOp<logSum>, kLogarithmic, kAxes},
    {"ReduceLogSumExp", 1, reduceOp<logSumExp>, kLogarithmic, kAxes},
    {"ArgMax", 1, argExtremum<false>, kNumber13, kArgAxis},
    {"ArgMin", 1, argExtremum<true>, kNumber13, kArgAxis},
};

}  // namespace

OpTable reductionOps() { return kOps; }

}  // namespace regrad::onnx
