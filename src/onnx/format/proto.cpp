#include "onnx/format/proto.hpp"

#include <cstring>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "onnx/format/fields.hpp"

namespace regrad::onnx {
namespace {

std::string readDomain(const Message& message, int field) {
  const std::string domain = message.text(field);
  return domain == "ai.onnx" ? "" : domain;
}

std::vector<float> readReals(const Message& attribute, int field) {
  const Bytes bytes = attribute.fixed(field, sizeof(float));
  std::vector<float> reals(bytes.span.size() / sizeof(float));
  if (!reals.empty()) std::memcpy(reals.data(), bytes.span.data(), bytes.span.size());
  return reals;
}

AttributeType typeOf(const Message& attribute) {
  const int64_t stated = attribute.integer(AttributeField::type);
  if (stated != 0) return static_cast<AttributeType>(stated);
  // The first files state no type. Each type's number is one less than that of its field.
  for (int field = AttributeField::real; field <= AttributeField::strings; ++field) {
    if (attribute.has(field)) return static_cast<AttributeType>(field - 1);
  }
  return {};
}

AttributeProto readAttribute(const Message& message, const Opsets& opsets) {
  using Field = AttributeField;
  AttributeProto attribute{.name = message.text(Field::name),
                           .type = typeOf(message),
                           .reference = message.text(Field::reference)};
  if (!attribute.reference.empty()) return attribute;
  switch (attribute.type) {
    case AttributeType::real:
      attribute.reals = readReals(message, Field::real);
      attribute.reals.assign(1, attribute.reals.empty() ? 0.0F : float{attribute.reals.back()});
      break;
    case AttributeType::integer: attribute.integers = {message.integer(Field::integer)}; break;
    case AttributeType::string:
      attribute.strings.emplace_back(asChars(message.bytes(Field::string)));
      break;
    case AttributeType::tensor:
      attribute.tensor = std::make_shared<const TensorProto>(message.child(Field::tensor));
      break;
    case AttributeType::graph:
      attribute.graphs.push_back(readGraph(message.child(Field::graph), opsets));
      break;
    case AttributeType::reals: attribute.reals = readReals(message, Field::reals); break;
    case AttributeType::integers: attribute.integers = message.integers(Field::integers); break;
    case AttributeType::strings: attribute.strings = message.texts(Field::strings); break;
    case AttributeType::type: attribute.strings = message.texts(Field::typeProto); break;
    default:
      for (const Message& graph : message.children(Field::graphs)) {
        attribute.graphs.push_back(readGraph(graph, opsets));
      }
  }
  return attribute;
}

Axis readAxis(const Message& dim) {
  // Some exporters write -1 for an unknown size.
  if (dim.has(DimField::value) && dim.integer(DimField::value) >= 0) {
    return dim.integer(DimField::value);
  }
  std::string name = dim.text(DimField::name);
  if (name.empty()) return std::monostate{};
  return name;
}

ValueInfo readValueInfo(const Message& message) {
  ValueInfo info;
  info.name = message.text(ValueInfoField::name);
  Message type = message.child(ValueInfoField::type);
  info.optional = type.has(TypeField::optional);
  if (info.optional) type = type.child(TypeField::optional).child(ContainerField::member);
  if (type.has(TypeField::sequence)) {
    info.kind = TensorView::Kind::sequence;
    type = type.child(TypeField::sequence).child(ContainerField::member);
  }
  if (type.has(TypeField::map)) {
    if (info.kind == TensorView::Kind::tensor) info.kind = TensorView::Kind::map;
    info.keys = dtypeFromCode(type.child(TypeField::map).integer(ContainerField::mapKey));
    type = type.child(TypeField::map).child(ContainerField::mapValue);
  }
  if (type.has(TypeField::sequence)) info.otherKind = "a nested sequence";
  if (type.has(TypeField::opaque)) info.otherKind = "an opaque value";
  if (type.has(TypeField::sparse)) info.otherKind = "a sparse tensor";

  const Message tensor = type.child(TypeField::tensor);
  const int64_t code = tensor.integer(TensorTypeField::dtype);
  if (const std::optional<DType> dtype = dtypeFromCode(code)) {
    info.dtype = *dtype;
    info.hasType = true;
  } else if (code != 0) {
    info.otherKind = fmt::format("a tensor of the unknown element type {}", code);
  }
  info.has_rank = tensor.has(TensorTypeField::shape);
  for (const Message& dim : tensor.child(TensorTypeField::shape).children(ShapeField::dim)) {
    info.shape.push_back(readAxis(dim));
  }
  return info;
}

}  // namespace

const AttributeProto* NodeProto::attribute(std::string_view attributeName) const {
  for (const AttributeProto& attribute : attributes) {
    if (attribute.name == attributeName) return &attribute;
  }
  return nullptr;
}

int64_t NodeProto::integer(std::string_view attributeName, int64_t otherwise) const {
  const AttributeProto* found = attribute(attributeName);
  return found && !found->integers.empty() ? found->integers[0] : otherwise;
}

std::string NodeProto::qualifiedOp() const { return domain.empty() ? op : domain + "." + op; }

void collectNames(const std::vector<NodeProto>& nodes, std::set<std::string>& names) {
  for (const NodeProto& node : nodes) {
    std::ranges::remove_copy(node.outputs, std::inserter(names, names.end()), "");
    for (const AttributeProto& attribute : node.attributes) {
      for (const GraphProto& body : attribute.graphs) collectNames(body, names);
    }
  }
}

void collectNames(const GraphProto& graph, std::set<std::string>& names) {
  for (const ValueInfo& input : graph.inputs) names.insert(input.name);
  for (const TensorProto& tensor : graph.initializers) names.insert(tensor.name());
  names.insert(graph.sparseInitializers.begin(), graph.sparseInitializers.end());
  collectNames(graph.nodes, names);
}

bool usesBatchStatistics(const NodeProto& batchNorm) {
  if (batchNorm.opset >= 14) return batchNorm.integer("training_mode", 0) != 0;
  if (batchNorm.opset < 7) return batchNorm.integer("is_test", 0) == 0;
  const Names& outputs = batchNorm.outputs;
  return std::ranges::count_if(outputs, [](const std::string& name) { return !name.empty(); }) > 1;
}

std::string NodeProto::label() const {
  if (!name.empty()) return name;
  for (const std::string& output : outputs) {
    if (!output.empty()) return output;
  }
  return "";
}

std::string NodeProto::describe() const {
  return fmt::format("{} node {}'{}'", op, name.empty() ? "with output " : "", label());
}

Opsets readOpsets(const std::vector<Message>& imports) {
  Opsets opsets;
  for (const Message& import : imports) {
    opsets[readDomain(import, OpsetField::domain)] = import.integer(OpsetField::version);
  }
  return opsets;
}

NodeProto readNode(const Message& message, const Opsets& opsets) {
  NodeProto node{.name = message.text(NodeField::name),
                 .domain = readDomain(message, NodeField::domain),
                 .op = message.text(NodeField::op),
                 .overload = message.text(NodeField::overload),
                 .inputs = message.texts(NodeField::input),
                 .outputs = message.texts(NodeField::output)};
  require(!node.op.empty(), "node '{}' names no op", node.label());
  if (const auto found = opsets.find(node.domain); found != opsets.end()) {
    node.opset = found->second;
  }
  node.hasOwnOpset = message.has(NodeField::ownOpset);
  if (node.hasOwnOpset) node.opset = message.integer(NodeField::ownOpset);
  try {
    for (const Message& attribute : message.children(NodeField::attribute)) {
      node.attributes.push_back(readAttribute(attribute, opsets));
    }
  } catch (const Error& error) {
    fail("{}: {}", node.describe(), error.what());
  }
  return node;
}

GraphProto readGraph(const Message& message, const Opsets& opsets) {
  GraphProto graph;
  for (const Message& node : message.children(GraphField::node)) {
    graph.nodes.push_back(readNode(node, opsets));
  }
  for (Message& tensor : message.children(GraphField::initializer)) {
    graph.initializers.emplace_back(std::move(tensor));
  }
  for (const Message& sparse : message.children(GraphField::sparseInitializer)) {
    graph.sparseInitializers.push_back(sparse.child(SparseField::values).text(TensorField::name));
  }
  for (const Message& input : message.children(GraphField::input)) {
    graph.inputs.push_back(readValueInfo(input));
  }
  for (const Message& output : message.children(GraphField::output)) {
    graph.outputs.push_back(readValueInfo(output));
  }
  return graph;
}

FunctionProto readFunction(const Message& message, const Opsets& modelOpsets) {
  Opsets opsets = readOpsets(message.children(FunctionField::opsetImport));
  opsets.insert(modelOpsets.begin(), modelOpsets.end());
  FunctionProto function{.domain = readDomain(message, FunctionField::domain),
                         .name = message.text(FunctionField::name),
                         .overload = message.text(FunctionField::overload),
                         .inputs = message.texts(FunctionField::input),
                         .outputs = message.texts(FunctionField::output)};
  for (const Message& attribute : message.children(FunctionField::defaults)) {
    function.defaults.push_back(readAttribute(attribute, opsets));
  }
  for (const Message& node : message.children(FunctionField::node)) {
    function.nodes.push_back(readNode(node, opsets));
  }
  return function;
}

void forEachNode(const GraphProto& graph, FunctionRef<void(const NodeProto&)> visit) {
  for (const NodeProto& node : graph.nodes) {
    visit(node);
    for (const AttributeProto& attribute : node.attributes) {
      for (const GraphProto& subgraph : attribute.graphs) forEachNode(subgraph, visit);
    }
  }
}

}  // namespace regrad::onnx
