#include "onnx/format/compose.hpp"

#include <cstring>

#include "base/error.hpp"
#include "onnx/format/fields.hpp"

namespace regrad::onnx {
namespace {

constexpr int kGraphName = 2;

/// Message has no writer of 4-byte fields, but keeps those that it reads.
Message floatFields(int number, const std::vector<float>& values) {
  constexpr int kFixed32 = 5;
  const auto bytes = std::make_shared<std::vector<std::byte>>();
  for (const float value : values) {
    bytes->push_back(static_cast<std::byte>(number << 3 | kFixed32));
    bytes->resize(bytes->size() + sizeof value);
    std::memcpy(&*(bytes->end() - sizeof value), &value, sizeof value);
  }
  return Message(Bytes{*bytes, bytes});
}

Message attributeMessage(const AttributeProto& attribute) {
  // Each type's number is one less than that of its field.
  const auto type = static_cast<int>(attribute.type);
  require((type >= 1 && attribute.type <= AttributeType::strings) ||
              attribute.type == AttributeType::type,
          "attribute '{}' is of a kind that cannot be written", attribute.name);
  const int field = type + 1;
  Message message = attribute.reals.empty() ? Message() : floatFields(field, attribute.reals);
  message.add(AttributeField::name, attribute.name).add(AttributeField::type, int64_t{type});
  for (const int64_t value : attribute.integers) message.add(field, value);
  for (const std::string& text : attribute.strings) message.add(field, text);
  for (const GraphProto& graph : attribute.graphs) message.add(field, graphMessage(graph));
  if (attribute.tensor) message.add(field, tensorMessage("", attribute.tensor->decode()));
  return message;
}

Message declaration(const ValueInfo& info) {
  return info.hasType ? infoMessage(info, info.keys)
                      : Message().add(ValueInfoField::name, info.name);
}

/// The first version of the format that came with `opset`.
int64_t formatOf(int64_t opset) {
  constexpr std::pair<int64_t, int64_t> kFormats[] = {{25, 13}, {24, 12}, {23, 11}, {21, 10},
                                                      {19, 9},  {15, 8},  {12, 7},  {11, 6}};
  for (const auto& [since, format] : kFormats) {
    if (opset >= since) return format;
  }
  return 4;
}

}  // namespace

AttributeProto attributeOf(std::string name, int64_t value) {
  return {.name = std::move(name), .type = AttributeType::integer, .integers = {value}};
}

AttributeProto attributeOf(std::string name, Ints values) {
  return {.name = std::move(name), .type = AttributeType::integers, .integers = std::move(values)};
}

AttributeProto attributeOf(std::string name, std::string text) {
  return {.name = std::move(name), .type = AttributeType::string, .strings = {std::move(text)}};
}

AttributeProto attributeOf(std::string name, Names texts) {
  return {.name = std::move(name), .type = AttributeType::strings, .strings = std::move(texts)};
}

AttributeProto attributeOf(std::string name, const Tensor& tensor) {
  return {.name = std::move(name),
          .type = AttributeType::tensor,
          .tensor = std::make_shared<const TensorProto>(tensorMessage("", tensor))};
}

AttributeProto attributeOf(std::string name, GraphProto graph) {
  return {.name = std::move(name), .type = AttributeType::graph, .graphs = {std::move(graph)}};
}

Message tensorMessage(const std::string& name, const Tensor& tensor) {
  Message message = Message().add(TensorField::dtype, static_cast<int64_t>(tensor.dtype()));
  if (!name.empty()) message.add(TensorField::name, name);
  for (const int64_t size : tensor.shape()) message.add(TensorField::dims, size);
  if (tensor.dtype() != DType::string) {
    setData(message, tensor);
    return message;
  }
  for (const std::string_view text : tensor.values<std::string_view>()) {
    message.add(TensorField::stringData, text);
  }
  return message;
}

Message infoMessage(const TensorInfo& info, std::optional<DType> keys) {
  Message shape;
  for (const Axis& axis : info.shape) {
    Message dim;
    if (const auto* size = std::get_if<int64_t>(&axis)) dim.add(DimField::value, *size);
    if (const auto* name = std::get_if<std::string>(&axis)) dim.add(DimField::name, *name);
    shape.add(ShapeField::dim, dim);
  }
  Message tensor = Message().add(TensorTypeField::dtype, static_cast<int64_t>(info.dtype));
  if (info.has_rank) tensor.add(TensorTypeField::shape, shape);
  Message type = Message().add(TypeField::tensor, tensor);
  const auto wrap = [&](int field) {
    type = Message().add(field, Message().add(ContainerField::member, type));
  };
  if (keys) {
    type =
        Message().add(TypeField::map, Message()
                                          .add(ContainerField::mapKey, static_cast<int64_t>(*keys))
                                          .add(ContainerField::mapValue, type));
  }
  if (info.kind == TensorView::Kind::sequence) wrap(TypeField::sequence);
  if (info.optional) wrap(TypeField::optional);
  return Message().add(ValueInfoField::name, info.name).add(ValueInfoField::type, type);
}

Message nodeMessage(const NodeProto& node) {
  Message message = Message().add(NodeField::op, node.op);
  if (!node.name.empty()) message.add(NodeField::name, node.name);
  if (!node.domain.empty()) message.add(NodeField::domain, node.domain);
  for (const std::string& name : node.inputs) message.add(NodeField::input, name);
  for (const std::string& name : node.outputs) message.add(NodeField::output, name);
  for (const AttributeProto& attribute : node.attributes) {
    message.add(NodeField::attribute, attributeMessage(attribute));
  }
  if (node.hasOwnOpset) message.add(NodeField::ownOpset, node.opset);
  return message;
}

Message graphMessage(const GraphProto& graph) {
  Message message;
  for (const NodeProto& node : graph.nodes) message.add(GraphField::node, nodeMessage(node));
  message.add(kGraphName, "graph");
  for (const TensorProto& tensor : graph.initializers) {
    Message written = tensorMessage(tensor.name(), tensor.decode());
    if (!tensor.note().empty()) written.add(TensorField::docString, tensor.note());
    message.add(GraphField::initializer, std::move(written));
  }
  for (const ValueInfo& info : graph.inputs) message.add(GraphField::input, declaration(info));
  for (const ValueInfo& info : graph.outputs) message.add(GraphField::output, declaration(info));
  return message;
}

Message withGraph(Message model, Message graph, const Opsets& opsets) {
  const auto standard = opsets.find("");
  const int64_t format = formatOf(standard == opsets.end() ? 1 : standard->second);
  model.set(ModelField::irVersion, std::max(model.integer(ModelField::irVersion), format));
  model.set(ModelField::graph, std::move(graph)).remove(ModelField::opsetImport);
  for (const auto& [domain, version] : opsets) {
    model.add(ModelField::opsetImport,
              Message().add(OpsetField::domain, domain).add(OpsetField::version, version));
  }
  return model;
}

}  // namespace regrad::onnx
