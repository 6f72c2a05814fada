#include "onnx/format/parts.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "onnx/format/fields.hpp"

namespace regrad::onnx {
namespace {

struct PartField {
  enum { name = 1, outline = 2, isFrozen = 3, isAtRest = 4 };
};

}  // namespace

std::vector<Part> partsOf(const Message& model) {
  std::vector<Part> parts;
  for (const Message& part : model.children(ModelField::parts)) {
    parts.push_back({part.text(PartField::name), part.child(PartField::outline),
                     part.integer(PartField::isFrozen) != 0,
                     part.integer(PartField::isAtRest) != 0});
  }
  return parts;
}

Message withParts(Message model, const std::vector<Part>& parts) {
  model.remove(ModelField::parts);
  for (const Part& part : parts) {
    model.add(ModelField::parts, Message()
                                     .add(PartField::name, part.name)
                                     .add(PartField::outline, part.outline)
                                     .add(PartField::isFrozen, int64_t{part.isFrozen})
                                     .add(PartField::isAtRest, int64_t{part.isAtRest}));
  }
  return model;
}

void FrozenParts::add(const Message& model, const std::string& outer) {
  require(std::ranges::count(outer, '/') <= kMostNesting, "its parts nest more than {} deep",
          kMostNesting);
  for (const Part& part : partsOf(model)) {
    if (part.isFrozen) prefixes_.push_back(outer + part.prefix());
    add(part.outline, outer + part.prefix());
  }
}

bool FrozenParts::hold(std::string tensor) const {
  for (size_t at = tensor.find('#'); at != std::string::npos; at = tensor.find('#', at))
    tensor.erase(at, tensor.find('/', at) - at);
  return std::ranges::any_of(prefixes_,
                             [&](const std::string& prefix) { return tensor.starts_with(prefix); });
}

Message outlineOf(Message model) {
  Message graph = model.child(ModelField::graph);
  graph.editChildren(GraphField::initializer, [](Message tensor) -> std::optional<Message> {
    for (const int field : {TensorField::rawData, TensorField::floatData, TensorField::doubleData,
                            TensorField::int32Data, TensorField::int64Data, TensorField::uint64Data,
                            TensorField::stringData}) {
      tensor.remove(field);
    }
    return tensor;
  });
  return model.set(ModelField::graph, std::move(graph));
}

bool hasOwnOpsets(const GraphProto& graph) {
  bool found = false;
  forEachNode(graph, [&](const NodeProto& node) { found |= node.hasOwnOpset; });
  return found;
}

void forEachWithin(NodeProto& node, FunctionRef<void(NodeProto&)> visit) {
  visit(node);
  for (AttributeProto& attribute : node.attributes) {
    for (GraphProto& body : attribute.graphs) {
      for (NodeProto& inner : body.nodes) forEachWithin(inner, visit);
    }
  }
}

void keepOpset(NodeProto& node, Opsets& opsets) {
  forEachWithin(node, [&](NodeProto& one) {
    if (one.is("Identity") && one.opset == 1) return;  // inlining makes these, for any opset
    one.hasOwnOpset |= opsets.emplace(one.domain, one.opset).first->second != one.opset;
  });
}

}  // namespace regrad::onnx
