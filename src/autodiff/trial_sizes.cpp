#include "autodiff/trial_sizes.hpp"

#include "ops/ops.hpp"

namespace regrad::autodiff {

int64_t TrialSizes::operator()(Dim dim) {
  return dim.isStatic() ? dim.get() : constantFor(dim.value()).constant()->item<int64_t>();
}

double TrialSizes::operator()(const Shape& shape) {
  double count = 1;
  for (const Dim dim : shape) count *= static_cast<double>((*this)(dim));
  return count;
}

Value TrialSizes::constantFor(Value x) {
  constexpr double kPrime = 1009;
  const Node& node = x.node();
  if (x.is(kConstant)) return x;
  if (x.is(ops::kCheck)) return constantFor(x.operand(0));
  if (const auto known = constants_.find(x); known != constants_.end()) return known->second;
  Value value;
  if (node.form().foldsAtOnce && node.source() == Node::Source::sizes) {
    Values operands = node.inputs();
    for (Value& operand : operands) operand = constantFor(operand);
    value = x.graph().addLike(node, operands, node.dims())[x.index()];
  }
  if (!value || !value.is(kConstant)) value = ops::full(x.graph(), x.shape(), kPrime, x.dtype());
  return constants_[x] = value;
}

}  // namespace regrad::autodiff
