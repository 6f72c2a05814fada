#include "ops/derivatives.hpp"

#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

void requireFloats(const Node& node) {
  for (const Value input : node.inputs()) {
    require(isFloat(input.dtype()), "only floating tensors have derivatives, not {}",
            dtype_name(input.dtype()));
  }
}

Types typesOf(const Node& node, int64_t begin, int64_t end) {
  Types types;
  for (int64_t i = begin; i < end; ++i) types.push_back(node.input(i).type());
  return types;
}

Types inferVjp(const Node& node) {
  requireFloats(node);
  return typesOf(node, 0, node.integer("count"));
}

Types inferJvp(const Node& node) {
  requireFloats(node);
  const int64_t count = node.integer("count");
  return typesOf(node, count, std::ssize(node.inputs()) - count);
}

Types inferJacobian(const Node& node) {
  requireFloats(node);
  Shape rows = node.input(1).shape();
  Shape columns = node.input(0).shape();
  if (const int64_t axis = node.integer("axis"); axis >= 0) {
    if (axis >= std::ssize(columns) || !mayEqual(rows.at(axis), columns[axis])) {
      fail("the shapes {} and {} do not share the batch axis {}", toString(rows), toString(columns),
           axis);
    }
    std::rotate(rows.begin(), rows.begin() + axis, rows.begin() + axis + 1);
    columns.erase(columns.begin() + axis);
  }
  return {{node.input(0).dtype(), joined(rows, columns)}};
}

Types inferSampleJacobians(const Node& node) {
  requireFloats(node);
  Types types = typesOf(node, 1, std::ssize(node.inputs()));
  for (Type& type : types) type.shape = joined(node.input(0).shape(), type.shape);
  return types;
}

Values product(const Primitive& op, const Values& of, const Values& wrt, const Values& vectors) {
  Values inputs = wrt;
  inputs.insert(inputs.end(), of.begin(), of.end());
  inputs.insert(inputs.end(), vectors.begin(), vectors.end());
  return of.at(0).graph().add(op, inputs, {{"count", std::ssize(wrt)}});
}

Values plainResults(const Node& node) {
  return {node.inputs().begin(), node.inputs().begin() + node.integer("count")};
}

Values customGradient(const Node& node, const Values& g) {
  const Values operands(node.inputs().begin() + node.integer("count"), node.inputs().end());
  Values gradients = node.payload<CustomGradient>("rule").rule(operands, node.outputs(), g);
  gradients.insert(gradients.begin(), node.integer("count"), Value());
  return gradients;
}

}  // namespace

const Primitive kVjp = {.name = "vjp", .infer = inferVjp};
const Primitive kJvp = {.name = "jvp", .infer = inferJvp};
const Primitive kJacobian = {.name = "jacobian", .infer = inferJacobian};
const Primitive kSampleJacobians = {.name = "sample_jacobians", .infer = inferSampleJacobians};

const Primitive kCustomGradient = {
    .name = "custom_gradient",
    .infer = [](const Node& node) { return typesOf(node, 0, node.integer("count")); },
    .expand = plainResults,
    .gradient = {"CustomGradOp", customGradient},
};

bool isRequest(const Node& node) {
  return node.is(kGradient) || node.is(kVjp) || node.is(kJvp) || node.is(kJacobian) ||
         node.is(kSampleJacobians);
}

Values vjpOf(const Values& of, const Values& wrt, const Values& vectors) {
  return product(kVjp, of, wrt, vectors);
}

Values jvpOf(const Values& of, const Values& wrt, const Values& vectors) {
  return product(kJvp, of, wrt, vectors);
}

Value jacobianOf(Value of, Value wrt, std::optional<int64_t> axis) {
  return make(kJacobian, {wrt, of}, {{"axis", axis ? normalizeAxis(*axis, of.rank()) : -1}});
}

Values sampleJacobiansOf(Value of, const Values& wrt, bool areRows) {
  Values inputs = wrt;
  inputs.insert(inputs.begin(), of);
  return of.graph().add(kSampleJacobians, inputs, {{"rows", int64_t{areRows}}});
}

Values withGradient(const Values& results, const Values& operands,
                    std::shared_ptr<const CustomGradient> gradient) {
  Values inputs;
  for (const Value result : results) inputs.push_back(stopGradient(result));
  inputs.insert(inputs.end(), operands.begin(), operands.end());
  return results.at(0).graph().add(kCustomGradient, inputs,
                                   {{"count", std::ssize(results)}, {"rule", std::move(gradient)}});
}

}  // namespace regrad::ops
