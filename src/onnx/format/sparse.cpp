#include "onnx/format/sparse.hpp"

#include <cstring>

#include "base/dtype.hpp"
#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/format/compose.hpp"
#include "onnx/format/fields.hpp"

namespace regrad::onnx {
namespace {

constexpr int kDimsField = 3;  // of SparseTensorProto

/// Indices are positions in the flat tensor, or a row of coordinates for each value.
Ints positionsOf(const Tensor& indices, int64_t count, const Ints& shape) {
  const bool is_flat = indices.shape() == Ints{count};
  require(
      isInteger(indices.dtype()) && (is_flat || indices.shape() == Ints{count, std::ssize(shape)}),
      "its indices, {} {}, do not suit {} values", dtype_name(indices.dtype()),
      toString(indices.shape()), count);
  const Ints sizes = is_flat ? Ints{product(shape)} : shape;
  Ints positions(count);
  int64_t next = 0;
  for (int64_t& position : positions) {
    for (const int64_t size : sizes) {
      const auto index = elementOf<int64_t>(indices, next++);
      require(index >= 0 && index < size, "its index {} is outside {}", index, toString(shape));
      position = position * size + index;
    }
  }
  return positions;
}

Tensor denseValues(const Tensor& values, const Message& sparse) {
  const Ints shape = sparse.integers(kDimsField);
  require(bytesOf(values.dtype(), product(shape)) <= INT32_MAX,
          "it is kept dense, and as {} would pass the limit of 2 GB", toString(shape));
  Tensor dense = Tensor::zeros(values.dtype(), shape);  // as bytes, an empty string_view too
  if (values.size() == 0) return dense;
  const Tensor indices = TensorProto(sparse.child(SparseField::indices)).decode();
  const int64_t width = bytesOf(values.dtype());
  const auto* from = static_cast<const std::byte*>(values.data());
  for (const int64_t position : positionsOf(indices, values.size(), shape)) {
    std::memcpy(static_cast<std::byte*>(dense.mutable_data()) + position * width, from, width);
    from += width;
  }
  return dense;
}

Message denseTensor(const Message& sparse) {
  const TensorProto proto(sparse.child(SparseField::values));
  try {
    const Tensor values = proto.decode();
    return tensorMessage(proto.name(), denseValues(values, sparse));
  } catch (const Error& error) {
    fail("sparse tensor '{}': {}", proto.name(), error.what());
  }
}

bool densifyInitializers(Message& graph) {
  const std::vector<Message> sparse = graph.children(GraphField::sparseInitializer);
  graph.remove(GraphField::sparseInitializer);
  for (const Message& tensor : sparse) graph.add(GraphField::initializer, denseTensor(tensor));
  return !sparse.empty();
}

bool densifyConstant(Message& node) {
  if (node.text(NodeField::op) != "Constant") return false;
  return node.editChildren(NodeField::attribute, [](Message&& value) -> std::optional<Message> {
    if (!value.has(AttributeField::sparseTensor)) return std::nullopt;
    return Message()
        .add(AttributeField::name, "value")
        .add(AttributeField::type, static_cast<int64_t>(AttributeType::tensor))
        .add(AttributeField::tensor, denseTensor(value.child(AttributeField::sparseTensor)));
  });
}

}  // namespace

bool hasSparseTensors(const GraphProto& graph) {
  for (const NodeProto& node : graph.nodes) {
    if (node.is("Constant") && node.attribute("sparse_value")) return true;
    for (const AttributeProto& attribute : node.attributes) {
      if (std::ranges::any_of(attribute.graphs, hasSparseTensors)) return true;
    }
  }
  return !graph.sparseInitializers.empty();
}

Message densified(Message model) {
  model = editAll(std::move(model), Kind::graph, [](Message& m) { return densifyInitializers(m); });
  return editAll(std::move(model), Kind::node, [](Message& m) { return densifyConstant(m); });
}

}  // namespace regrad::onnx
