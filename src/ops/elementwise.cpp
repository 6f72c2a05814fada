#include "ops/elementwise.hpp"

#include <cstring>

#include "base/element.hpp"
#include "ops/batch.hpp"
#include "ops/ops.hpp"
#include "ops/scalar_table.hpp"
#include "ops/views.hpp"

namespace regrad::ops {
namespace {

const ScalarRow& rowOf(const Node& node) {
  return scalarTable()[static_cast<size_t>(*node.op().scalar)];
}

DType resultType(const Node& node, DType operands) {
  switch (*node.op().scalar) {
    case Scalar::cast: return node.get<DType>("to");
    case Scalar::isNan:
    case Scalar::isInf:
    case Scalar::equal:
    case Scalar::less:
    case Scalar::lessEqual: return DType::boolean;
    default: return operands;
  }
}

bool takes(const ScalarRow& row, DType dtype) {
  if (isNarrow(dtype)) return row.function == Scalar::cast || row.function == Scalar::select;
  return isFloat(dtype) ? row.real != nullptr : isComputable(dtype) && row.integer != nullptr;
}

Types infer(const Node& node) {
  const ScalarRow& row = rowOf(node);
  require(std::ssize(node.inputs()) == arityOf(row.function), "{} takes {} operands", row.name,
          arityOf(row.function));
  const DType dtype = node.inputs().back().dtype();
  require(takes(row, dtype), "{} does not take {}", row.name, dtype_name(dtype));
  Shape shape;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const Value input = node.input(i);
    const DType expected = row.function == Scalar::select && i == 0 ? DType::boolean : dtype;
    require(input.dtype() == expected, "{} expects {}, but has an operand of {}", row.name,
            dtype_name(expected), dtype_name(input.dtype()));
    require(input.rank() == 0 || shape.empty() || input.rank() == std::ssize(shape),
            "the operands of {} differ in rank", row.name);
    shape = broadcastShapes(shape, input.shape());
  }
  return {{resultType(node, dtype), shape}};
}

Kernel reference(const Node& node) {
  struct Source {
    DType dtype;
    Ints strides;
  };
  std::vector<Source> sources;
  for (const Value input : node.inputs()) {
    sources.push_back({input.dtype(), broadcastStrides(input.sizes())});
  }
  return withWideType(sources.back().dtype, [&]<class T>(T) -> Kernel {
    ScalarRow::Function<T> function = rowOf(node).on<T>();
    if (node.op().scalar == Scalar::bitNot && node.dtype() == DType::boolean) {
      function = [](T x, T, T) -> T { return x == 0; };
    }
    return {[=, shape = sizesOf(node.shape()), dtype = node.dtype()](const Call& call) {
      forEachIndex(shape, [&](const Index& index, int64_t position) {
        std::array<T, 3> x{};
        for (size_t i = 0; i < sources.size(); ++i) {
          x[i] =
              loadElement<T>(sources[i].dtype, call.inputs[i], offsetOf(index, sources[i].strides));
        }
        storeElement(dtype, call.outputs[0], position, function(x[0], x[1], x[2]));
      });
    }};
  });
}

Values gradient(const Node& node, const Values& g) {
  Values gradients = rowOf(node).gradient.rule(node, g);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i]) gradients[i] = sumTo(gradients[i], node.input(i).shape());
  }
  return gradients;
}

const std::vector<Primitive>& table() {
  static const std::vector<Primitive> primitives = [] {
    std::vector<Primitive> list;
    for (const ScalarRow& row : scalarTable()) {
      require(static_cast<size_t>(row.function) == list.size(), "{} is out of order", row.name);
      list.push_back({.name = row.name,
                      .infer = infer,
                      .reference = reference,
                      .gradient = {row.gradient.name, row.gradient.rule ? gradient : nullptr},
                      .batch = batchElementwise,
                      .scalar = row.function});
    }
    return list;
  }();
  return primitives;
}

Values atOneRank(Values operands) {
  const int64_t rank = std::ranges::max(operands, {}, &Value::rank).rank();
  for (Value& operand : operands) {
    if (operand.rank() > 0) operand = withRank(operand, rank);
  }
  return operands;
}

}  // namespace

const Primitive& primitiveOf(Scalar function) { return table()[static_cast<size_t>(function)]; }

const std::vector<const Primitive*>& elementwisePrimitives() {
  static const std::vector<const Primitive*> pointers = [] {
    std::vector<const Primitive*> list;
    for (const Primitive& op : table()) list.push_back(&op);
    return list;
  }();
  return pointers;
}

Value apply(Scalar function, const std::vector<Operand>& operands) {
  // The last value gives numbers their type; that passes over select's condition where it can.
  Value model;
  for (const Operand& operand : operands) model = operand.value ? operand.value : model;
  require(static_cast<bool>(model), "an input is missing");
  Values inputs;
  for (const Operand& operand : operands) {
    inputs.push_back(operand.value ? operand.value
                                   : model.graph().scalar(operand.number, model.dtype()));
  }
  return make(primitiveOf(function), atOneRank(std::move(inputs)));
}

Value applyLike(const Node& node, const Values& operands) {
  return make(node.op(), atOneRank(operands), node.attributes());
}

Value cast(Value x, DType dtype) { return x.dtype() == dtype ? x : castNode(x, dtype); }

Value castNode(Value x, DType dtype) {
  return make(primitiveOf(Scalar::cast), {x}, {{"to", dtype}});
}

Value tanhGelu(Value x) {
  return 0.5 * x * (1 + tanh(kGeluScale * (x + kGeluCubic * x * square(x))));
}

std::optional<double> uniformValue(Value value) {
  const Tensor* tensor = baseOf(value).constant();
  if (tensor == nullptr || tensor->size() == 0 || !isComputable(tensor->dtype()))
    return std::nullopt;
  // All elements are alike if the bytes equal themselves shifted by one element.
  const auto* bytes = static_cast<const char*>(tensor->data());
  const int64_t width = bytesOf(tensor->dtype());
  if (std::memcmp(bytes, bytes + width, tensor->nbytes() - width) != 0) return std::nullopt;
  return elementOf<double>(*tensor, 0);
}

}  // namespace regrad::ops
