#include "trainer/variable.hpp"

#include <cmath>

#include "ir/rewriter.hpp"
#include "ops/ops.hpp"
#include "plan/uses.hpp"

namespace regrad {
namespace {

template <class Convert>
Tensor converted(const TensorView& tensor, Convert convert) {
  Graph graph;
  const Tensor result = requireConstant(convert(graph.constant(Tensor(tensor, nullptr))));
  return result.data() == tensor.data() ? Tensor::copy_of(result) : result;
}

}  // namespace

Variable::Variable(std::string initializer, const TensorView& filed)
    : name(std::move(initializer)),
      dtype(filed.dtype()),
      shape(filed.shape()),
      order(sequence(0, std::ssize(shape))) {}

const Variable& Variable::like(const TensorView& tensor) const {
  if (!isFloat(tensor.dtype()) || tensor.shape() != shape) {
    fail("the weight '{}' is {}{}, but {}{} is given", name, dtype_name(dtype), toString(shape),
         dtype_name(tensor.dtype()), toString(tensor.shape()));
  }
  return *this;
}

Value Variable::toKept(Value filed) const {
  return ops::cast(ops::transpose(filed, order), keptType());
}

Value Variable::toFiled(Value kept) const {
  return ops::transpose(ops::cast(kept, dtype), inverse(order));
}

Tensor Variable::toKept(const TensorView& filed) const {
  return converted(filed, [this](Value value) { return toKept(value); });
}

Tensor Variable::toFiled(const TensorView& kept) const {
  // From here on, float32 rounds to float16's infinity.
  const auto overflows = [](float x) { return std::fabs(x) >= 65520 && std::isfinite(x); };
  require(dtype != DType::float16 || std::ranges::none_of(kept.values<float>(), overflows),
          "a value for '{}' is beyond the range of float16, which is its type in the file", name);
  return converted(kept, [this](Value value) { return toFiled(value); });
}

Tensor Variable::inFileOrder(const TensorView& kept) const {
  return converted(kept, [this](Value value) { return ops::transpose(value, inverse(order)); });
}

std::vector<std::string> namesOf(const std::vector<Variable>& variables) {
  std::vector<std::string> names(variables.size());
  std::ranges::transform(variables, names.begin(), &Variable::name);
  return names;
}

int64_t totalSizeOf(const std::vector<Variable>& variables) {
  int64_t size = 0;
  for (const Variable& variable : variables) size += product(variable.shape);
  return size;
}

FeedRules gradientRules(const std::vector<Variable>& weights, bool asFiled) {
  FeedRules rules;
  for (const Variable& weight : weights) {
    const Ints shape = asFiled ? weight.shape : weight.keptShape();
    rules.optional.push_back({weight.name, weight.keptType(), {shape.begin(), shape.end()}});
  }
  return rules;
}

void chooseOrders(std::vector<Variable>& variables, const Values& values, const Values& results) {
  const plan::Uses uses({results});
  for (size_t i = 0; i < variables.size(); ++i) {
    const auto users = uses.usersOf(values[i]);
    // A matrix product reads either order at full speed.
    if (values[i].rank() > 2 && users.size() == 1 && users[0]->is(ops::kTranspose)) {
      variables[i].order = users[0]->ints("perm");
    }
  }
}

}  // namespace regrad
