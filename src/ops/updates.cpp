#include "ops/updates.hpp"

#include <cmath>

#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

/// The inputs are `results` tensors to update, their gradient, and a vector of coefficients.
template <size_t results, int64_t coefficients>
Types inferUpdate(const Node& node) {
  const Type& type = node.input(0).type();
  require(node.inputs().size() == results + 2 &&
              node.inputs().back().type() == Type{type.dtype, {coefficients}},
          "{} takes {} coefficients", node.op().name, coefficients);
  for (size_t i = 1; i <= results; ++i) {
    require(node.input(i).dtype() == type.dtype && mayEqual(node.input(i).shape(), type.shape),
            "the operands of {} differ in type", node.op().name);
  }
  return Types(results, type);
}

auto coefficientsOf(const Node& node) {
  return [list = node.inputs().back()](int64_t i) { return reshape(sliceAxis(list, 0, i, 1), {}); };
}

Values expandAdam(const Node& node) {
  const auto c = coefficientsOf(node);
  const Value g = node.input(3);
  const Value m = c(0) * node.input(1) + c(1) * g;
  const Value v = c(2) * node.input(2) + c(3) * g * g;
  return {c(4) * node.input(0) - c(5) * m / (sqrt(v) + c(6)), m, v};
}

Values expandMomentum(const Node& node) {
  const auto c = coefficientsOf(node);
  const Value w = node.input(0);
  const Value d = node.input(2) + c(0) * w;
  const Value m = c(1) * node.input(1) + c(2) * d;
  return {w - (c(3) * m + c(4) * d), m};
}

}  // namespace

const Primitive kAdamUpdate = {
    .name = "adam_update",
    .infer = inferUpdate<3, 7>,
    .expand = expandAdam,
};

const Primitive kMomentumUpdate = {
    .name = "momentum_update",
    .infer = inferUpdate<2, 5>,
    .expand = expandMomentum,
};

const Primitive kAllFinite = {
    .name = "all_finite",
    .infer = [](const Node&) { return Types{{DType::boolean, {}}}; },
    .expand =
        [](const Node& node) {
          const Value x = node.input(0);
          return Values{reshape(reduceMin(abs(x) < HUGE_VAL, sequence(0, x.rank())), {})};
        },
};

}  // namespace regrad::ops
