#include "autodiff/trial_sizes.hpp"

#include "ops/elementwise.hpp"

namespace regrad::autodiff {

int64_t TrialSizes::operator()(Dim dim) {
  return dim.isStatic() ? dim.get() : constantFor(dim.value()).constant()->item<int64_t>();
}

double TrialSizes::operator()(const Shape& shape) {
  double count = 1;
  for (const Dim dim : shape) count *= static_cast<double>((*this)(dim));
  return count;
}

Value TrialSizes::constantFor(Value scalar) {
  constexpr double kPrime = 1009;
  if (scalar.is(kConstant)) return scalar;
  if (!scalar.node().op().scalar) return scalar.graph().scalar(kPrime, scalar.dtype());
  if (const auto known = constants_.find(scalar); known != constants_.end()) return known->second;
  Values operands = scalar.node().inputs();
  for (Value& operand : operands) operand = constantFor(operand);
  return constants_[scalar] = ops::applyLike(scalar.node(), operands);
}

}  // namespace regrad::autodiff
