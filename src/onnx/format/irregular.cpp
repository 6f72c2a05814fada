#include "onnx/format/irregular.hpp"

#include <set>

#include "onnx/format/fields.hpp"
#include "onnx/format/file.hpp"
#include "onnx/format/graph_editor.hpp"

namespace regrad::onnx {
namespace {

constexpr std::pair<std::string_view, int64_t> kNewestVersions[] = {
    {"", kNewestOpset}, {"ai.onnx.ml", 5}, {"com.microsoft", 1}};

bool repeatsInitializer(const GraphProto& graph) {
  std::set<std::string_view> names;
  bool repeats = false;
  for (const TensorProto& tensor : graph.initializers)
    repeats |= !names.insert(tensor.name()).second;
  for (const NodeProto& node : graph.nodes) {
    repeats |=
        node.is("Constant") && !node.outputs.empty() && !names.insert(node.outputs[0]).second;
  }
  return repeats;
}

bool keepLastInitializers(Message& graph) {
  const auto isConstant = [](const Message& node) {
    return node.text(NodeField::op) == "Constant";
  };
  std::map<std::string, int64_t> left;
  for (const Message& tensor : graph.children(GraphField::initializer))
    ++left[tensor.text(TensorField::name)];
  for (const Message& node : graph.children(GraphField::node)) {
    if (isConstant(node)) ++left[node.text(NodeField::output)];
  }
  filterChildren(graph, GraphField::initializer, [&](const Message& tensor) {
    return --left[tensor.text(TensorField::name)] == 0;
  });
  filterChildren(graph, GraphField::node, [&](const Message& node) {
    return !isConstant(node) || --left[node.text(NodeField::output)] == 0;
  });
  return true;
}

}  // namespace

std::optional<Message> regularized(const Message& model, const GraphProto& graph) {
  bool repeats = repeatsInitializer(graph);
  std::set<std::string_view> unimported;
  forEachNode(graph, [&](const NodeProto& node) {
    if (node.opset == 0) unimported.insert(node.domain);
    for (const AttributeProto& attribute : node.attributes) {
      repeats |= std::ranges::any_of(attribute.graphs, repeatsInitializer);
    }
  });
  std::optional<Message> result;
  if (repeats) {
    result = editAll(model, Kind::graph, [](Message& body) { return keepLastInitializers(body); });
  }
  const Opsets imported = readOpsets(model.children(ModelField::opsetImport));
  for (const auto& [domain, version] : kNewestVersions) {
    if (!unimported.contains(domain) || imported.contains(std::string(domain))) continue;
    // The first files import nothing, and mean opset 1.
    if (imported.empty()) continue;
    if (!result) result = model;
    result->add(ModelField::opsetImport,
                Message().add(OpsetField::domain, domain).add(OpsetField::version, version));
  }
  return result;
}

}  // namespace regrad::onnx
