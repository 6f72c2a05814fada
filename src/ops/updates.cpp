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

Values expandUpdate(const Node& node) {
  return resultsOfUpdate<Value>(
      node, [&](size_t i) { return node.input(i); },
      [&](int64_t i) { return reshape(sliceAxis(node.inputs().back(), 0, i, 1), {}); });
}

}  // namespace

const Primitive kAdamUpdate = {
    .name = "adam_update",
    .infer = inferUpdate<3, 7>,
    .expand = expandUpdate,
};

const Primitive kMomentumUpdate = {
    .name = "momentum_update",
    .infer = inferUpdate<2, 5>,
    .expand = expandUpdate,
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
