#include "train/precision.hpp"

#include "ops/ops.hpp"
#include "ops/recurrence.hpp"
#include "ops/scan.hpp"

namespace regrad::train {
namespace {

using namespace ops;

/// An outer product is none: it sums nothing, and one makes rotary angles, which need all digits.
bool isContraction(const Node& node) {
  return node.is(kMatmul) ? node.input(0).dim(-1) != 1 : node.is(kConv) || node.is(kConvInputGrad);
}

Replacement narrowed(const Node& node, DType precision, bool marks) {
  // Casts around a recurrence would round its state too.
  if (!(isContraction(node) || (marks && node.is(kRecurrence))) || node.dtype() != DType::float32 ||
      node.has(kMayRound))
    return std::nullopt;
  Values operands = node.inputs();
  Attributes attributes = node.attributes();
  if (marks) {
    attributes.emplace_back(kMayRound, int64_t{1});
    return node.graph().add(node.op(), operands, attributes, node.dims());
  }
  for (Value& operand : operands) operand = cast(operand, precision);
  return cast(make(node.op(), operands, attributes, node.dims()), DType::float32);
}

}  // namespace

DType precisionNamed(std::string_view name) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    if (name == dtype_name(dtype)) return dtype;
  }
  fail("precision must be 'float32', 'bfloat16' or 'float16', not '{}'", name);
}

MixedPrecision::MixedPrecision(Graph& graph, DType precision, bool marks)
    : precision_(precision),
      rewriter_(graph, intoLoops([=](const Node& node) {
                  return narrowed(node, precision, marks && precision == DType::bfloat16);
                })) {}

}  // namespace regrad::train
