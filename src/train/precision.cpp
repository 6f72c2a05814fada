#include "train/precision.hpp"

#include "ops/ops.hpp"

namespace regrad::train {

using namespace ops;

DType precisionNamed(std::string_view name) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    if (name == dtype_name(dtype)) return dtype;
  }
  fail("precision must be 'float32', 'bfloat16' or 'float16', not '{}'", name);
}

bool MixedPrecision::applies(const Node& node) const {
  if (!node.is(kMatmul) && !node.is(kConv) && !node.is(kConvInputGrad)) return false;
  if (node.dtype() == DType::float16 || node.dtype() == DType::bfloat16) return true;
  // An outer product sums nothing, and the one that makes rotary angles needs all its digits.
  const bool isOuter = node.is(kMatmul) && node.input(0).dim(-1) == 1;
  return node.dtype() == DType::float32 && precision_ != DType::float32 && !isOuter;
}

Value MixedPrecision::operator()(Value value) {
  for (const Node* node : nodesBehind({value}, [&](const Node& n) { return seen_.contains(&n); })) {
    seen_.insert(node);
    if (!applies(*node)) continue;
    const DType narrow = node->dtype() == DType::float32 ? precision_ : node->dtype();
    Values operands = rewriter_(node->inputs());
    Shape dims = node->dims();
    for (Dim& dim : dims) {
      if (!dim.isStatic()) dim = Dim(rewriter_(dim.value()));
    }
    node->graph().within(node->origin(), [&] {
      for (Value& operand : operands) operand = cast(cast(operand, narrow), DType::float32);
      const Value sums = make(node->op(), operands, node->attributes(), dims);
      rewriter_.substitute(node->output(), cast(cast(sums, narrow), node->dtype()));
    });
    hasChanges_ = true;
  }
  return hasChanges_ ? rewriter_(value) : value;
}

}  // namespace regrad::train
