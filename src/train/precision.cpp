#include "train/precision.hpp"

#include "ops/ops.hpp"

namespace regrad::train {
namespace {

using namespace ops;

/// An outer product is none: it sums nothing, and one makes rotary angles, which need all digits.
bool isContraction(const Node& node) {
  return node.is(kMatmul) ? node.input(0).dim(-1) != 1 : node.is(kConv) || node.is(kConvInputGrad);
}

}  // namespace

DType precisionNamed(std::string_view name) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    if (name == dtype_name(dtype)) return dtype;
  }
  fail("precision must be 'float32', 'bfloat16' or 'float16', not '{}'", name);
}

Value MixedPrecision::operator()(Value value) {
  if (precision_ == DType::float32) return value;
  for (const Node* node : nodesBehind({value}, [&](const Node& n) { return seen_.contains(&n); })) {
    seen_.insert(node);
    if (!isContraction(*node) || node->dtype() != DType::float32 || node->has(kMayRound)) continue;
    Values operands = rewriter_(node->inputs());
    Shape dims = node->dims();
    for (Dim& dim : dims) {
      if (!dim.isStatic()) dim = Dim(rewriter_(dim.value()));
    }
    node->graph().within(node->origin(), [&] {
      Attributes attributes = node->attributes();
      if (marks_) {
        attributes.emplace_back(kMayRound, int64_t{1});
      } else {
        for (Value& operand : operands) operand = cast(operand, precision_);
      }
      const Value narrow = make(node->op(), operands, attributes, dims);
      rewriter_.substitute(node->output(), cast(narrow, DType::float32));
    });
  }
  return rewriter_(value);
}

}  // namespace regrad::train
