#include "onnx/irregular.hpp"

#include <set>

#include "onnx/fields.hpp"
#include "onnx/file.hpp"
#include "onnx/graph_editor.hpp"

namespace regrad::onnx {
namespace {

constexpr std::pair<std::string_view, int64_t> kNewestVersions[] = {
    {"", kNewestOpset}, {"ai.onnx.ml", 5}, {"com.microsoft", 1}};

bool repeatsInitializer(const GraphProto& graph) {
  std::set<std::string_view> names;
  return !std::ranges::all_of(graph.initializers, [&](const TensorProto& tensor) {
    return names.insert(tensor.name()).second;
  });
}

bool keepLastInitializers(Message& graph) {
  std::map<std::string, int64_t> left;
  const std::vector<Message> tensors = graph.children(GraphField::initializer);
  for (const Message& tensor : tensors) ++left[tensor.text(TensorField::name)];
  filterChildren(graph, GraphField::initializer, [&](const Message& tensor) {
    return --left[tensor.text(TensorField::name)] == 0;
  });
  return left.size() < tensors.size();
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
