#include "ops/control.hpp"

#include <cstring>

#include "base/element.hpp"
#include "ops/batch.hpp"

namespace regrad::ops {
namespace {

Types sameType(const Node& node) { return {node.input(0).type()}; }
Values identity(const Node& node) { return {node.input(0)}; }

Values passGradient(const Node& node, const Values& g) {
  Values gradients(node.inputs().size());
  gradients[0] = g[0];
  return gradients;
}

Kernel checkKernel(const Node& node) {
  const int64_t count = product(sizesOf(node.shape()));
  return {[=, dtype = node.dtype(), message = node.text("message")](const Call& call) {
    const auto* ok = call.in<uint8_t>(1);
    const int64_t fault = std::find(ok, ok + count, 0) - ok;
    if (fault < count) {
      std::string text = message;
      if (const size_t hole = text.find("{}"); hole != std::string::npos) {
        text.replace(hole, 2, withWideType(dtype, [&]<class T>(T) {
                       return fmt::format("{}", loadElement<T>(dtype, call.inputs[0], fault));
                     }));
      }
      throw Error(text);
    }
    if (count > 0) std::memcpy(call.outputs[0], call.inputs[0], bytesOf(dtype, count));
  }};
}

}  // namespace

const Primitive kStopGradient = {
    .name = "stop_gradient",
    .infer = sameType,
    .expand = identity,
    .gradient = {"DetachGradOp", [](const Node&, const Values&) { return Values(1); }},
    .batch = batchRows,
};

const Primitive kTag = {
    .name = "tag",
    .infer = sameType,
    .expand = identity,
    .gradient = {"IdentityGradOp", passGradient},
    .batch = batchRows,
};

const Primitive kCheck = {
    .name = "check",
    .infer =
        [](const Node& node) {
          const Value ok = node.input(1);
          require(ok.dtype() == DType::boolean && mayEqual(ok.shape(), node.input(0).shape()),
                  "a check needs one bool for each element");
          return sameType(node);
        },
    .reference = checkKernel,
    .gradient = {"CheckGradOp", passGradient},
    .batch = batchRows,
};

const Primitive kExpectShape = {
    .name = "expect_shape",
    .infer =
        [](const Node& node) {
          const Value x = node.input(0);
          if (!mayEqual(x.shape(), node.dims())) {
            fail("{} has shape {}, but {} is expected", node.text("what"), toString(x.shape()),
                 toString(node.dims()));
          }
          return Types{{x.dtype(), node.dims()}};
        },
    .expand = identity,
    .gradient = {"ExpectShapeGradOp", passGradient},
    .batch =
        [](const Node& node, const Batch& batch) {
          const Lifted lifted(node, batch, true);
          return Values{
              expectShape(lifted.input(0), lifted.shape(node.shape()), node.text("what"))};
        },
};

const Primitive kGradient = {
    .name = "gradient",
    .infer =
        [](const Node& node) {
          Types types;
          for (const Value input : node.inputs()) {
            require(isFloat(input.dtype()), "only floating tensors have gradients, not {}",
                    dtype_name(input.dtype()));
            types.push_back(input.type());
          }
          require(types.size() > 1, "no tensor is given to differentiate with respect to");
          types.erase(types.begin());
          return types;
        },
};

Value stopGradient(Value x) { return make(kStopGradient, {x}); }
Value tag(Value x, const std::string& name) { return make(kTag, {x}, {{"name", name}}); }

Value check(Value x, Value ok, const std::string& message) {
  return make(kCheck, {x, ok}, {{"message", message}});
}

Value expectShape(Value x, const Shape& shape, const std::string& what) {
  return x.shape() == shape ? x : make(kExpectShape, {x}, {{"what", what}}, shape);
}

Values gradientOf(Value of, const Values& wrt) {
  Values inputs = wrt;
  inputs.insert(inputs.begin(), of);
  return of.graph().add(kGradient, inputs);
}

}  // namespace regrad::ops
