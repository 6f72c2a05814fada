#include "onnx/export/declarations.hpp"

#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/lower/infer.hpp"
#include "ops/containers.hpp"

namespace regrad::onnx {
namespace {

/// What stays of a declaration is the element type, and all that it says of a container.
Message withoutShape(Message info) {
  Message type = info.child(ValueInfoField::type);
  if (!type.has(TypeField::tensor)) return info;
  type.set(TypeField::tensor, type.child(TypeField::tensor).remove(TensorTypeField::shape));
  return info.set(ValueInfoField::type, std::move(type));
}

Message redeclared(Message message, const TensorInfo& info) {
  return message.set(ValueInfoField::type, infoMessage(info).child(ValueInfoField::type));
}

void editEach(Message& message, int field, FunctionRef<Message(Message, int64_t)> edit) {
  int64_t i = 0;
  message.editChildren(field,
                       [&](Message child) { return std::optional(edit(std::move(child), i++)); });
}

/// What one trip gives of `whole`, which has the trips along `axis`, if any.
TensorInfo ofOneTrip(Value whole, std::optional<int64_t> axis) {
  TensorInfo info{"", whole.dtype()};
  for (int64_t i = 0; i < whole.rank(); ++i) {
    if (axis == i || axis == i - whole.rank()) continue;
    Axis& size = info.shape.emplace_back();
    if (whole.dim(i).isStatic()) size = whole.dim(i).get();
  }
  return info;
}

/// `results` are empty for a node within a subgraph, whose loop then keeps the shapes it must have.
Message soundBody(Message body, const NodeProto& node, const Values& results) {
  body.remove(kValueInfoField);
  editEach(body, GraphField::node, [&](Message inner, int64_t) {
    const NodeProto proto = readNode(inner, {{"", node.opset}});
    return withSoundBodies(std::move(inner), proto, {});
  });
  const bool isLoop = node.is("Loop"), isScan = node.is("Scan");
  if (isScan && (results.empty() || node.opset < 9)) return body;
  // A Loop's body first takes its counter and its condition, and first gives the condition.
  const int64_t states =
      std::ssize(node.inputs) - (isLoop ? 2 : node.integer("num_scan_inputs", 0));
  editEach(body, GraphField::input, [&](Message info, int64_t i) {
    return isLoop && i < 2 ? info : withoutShape(std::move(info));
  });
  editEach(body, GraphField::output, [&](Message info, int64_t place) {
    const int64_t i = place - (isLoop ? 1 : 0);
    if (!isScan && (!isLoop || (i >= 0 && i < states))) return withoutShape(std::move(info));
    if (i < 0 || i >= std::ssize(results) || !results[i]) return info;
    std::optional<int64_t> axis;
    const AttributeProto* axes = node.attribute("scan_output_axes");
    if (i >= states) axis = axes != nullptr ? axes->integers.at(i - states) : 0;
    return redeclared(std::move(info), ofOneTrip(results[i], axis));
  });
  return body;
}

}  // namespace

Message withSoundBodies(Message message, const NodeProto& node, const Values& results) {
  const auto hasBody = [](const AttributeProto& attribute) { return !attribute.graphs.empty(); };
  if (!node.domain.empty() || std::ranges::none_of(node.attributes, hasBody)) return message;
  editEach(message, NodeField::attribute, [&](Message attribute, int64_t) {
    editEach(attribute, AttributeField::graph,
             [&](Message body, int64_t) { return soundBody(std::move(body), node, results); });
    return attribute;
  });
  return message;
}

Message Declarer::operator()(Message message, const ValueInfo& declared, Value value) {
  if (ops::isContainer(value) || declared.optional) return message;
  TensorInfo info = withAxisNames(infoOf("", value.type()), declared);
  for (int64_t axis = 0; separates_ && axis < value.rank(); ++axis) {
    auto* name = std::get_if<std::string>(&info.shape[axis]);
    if (name == nullptr) continue;
    const auto [known, isNew] = names_.try_emplace(value.dim(axis).value(), *name);
    while (isNew && !repeats_.emplace(known->second, 0).second) {
      known->second = fmt::format("{}_{}", *name, ++repeats_[*name]);
    }
    *name = known->second;
  }
  const bool isSame = declared.hasType && declared.has_rank && declared.dtype == info.dtype &&
                      declared.shape == info.shape;
  return isSame ? message : redeclared(std::move(message), info);
}

}  // namespace regrad::onnx
