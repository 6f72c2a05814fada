#include "onnx/edit/batch_norm_modes.hpp"

#include <set>

#include "base/error.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"

namespace regrad::onnx {
namespace {

bool isBatchNorm(const NodeProto& node) {
  return node.is("BatchNormalization") && !node.outputs.empty() && node.inputs.size() == 5;
}

void setFlag(Message& node, std::string_view name, bool value) {
  setAttribute(node, attributeOf(std::string(name), int64_t{value}));
}

/// From opset 7 to 13 the mode is told by whether the node has outputs for means and variances.
void setMode(Message& message, const NodeProto& node, bool usesBatch, GraphEditor& names,
             std::vector<Message>& before) {
  if (node.opset >= 14) return setFlag(message, "training_mode", usesBatch);
  if (node.opset < 7) return setFlag(message, "is_test", !usesBatch);
  message.set(NodeField::output, std::string_view(node.outputs[0]));
  if (usesBatch) message.add(NodeField::output, names.freshName(node.outputs[0] + "/running_mean"));
  for (size_t i = 1; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    before.push_back(nodeMessage({.op = "Identity",
                                  .inputs = {node.inputs[i % 2 == 1 ? 3 : 4]},
                                  .outputs = {node.outputs[i]}}));
  }
}

bool setModes(Message& body, int nodeField, const Opsets& opsets, GraphEditor& names,
              FunctionRef<std::optional<bool>(const NodeProto&)> modeOf) {
  std::vector<Message> nodes;
  for (Message& message : body.children(nodeField)) {
    if (message.text(NodeField::op) == "BatchNormalization") {
      const NodeProto node = readNode(message, opsets);
      const std::optional<bool> mode = isBatchNorm(node) ? modeOf(node) : std::nullopt;
      if (mode && *mode != usesBatchStatistics(node)) setMode(message, node, *mode, names, nodes);
    }
    nodes.push_back(std::move(message));
  }
  body.remove(nodeField);
  for (Message& node : nodes) body.add(nodeField, std::move(node));
  return true;
}

}  // namespace

std::shared_ptr<const File> withBatchNormModes(const File& file,
                                               const std::map<std::string, bool>& usesBatch) {
  GraphEditor names(file);
  std::map<std::string, bool> inFunctions = usesBatch;
  Message model = editAll(file.message(), Kind::graph, [&](Message& graph) {
    return setModes(graph, GraphField::node, file.opsets(), names, [&](const NodeProto& node) {
      inFunctions.erase(node.outputs[0]);
      const auto found = usesBatch.find(node.outputs[0]);
      return found != usesBatch.end() ? std::optional(found->second) : std::nullopt;
    });
  });
  // One node of a function stands for all its calls, so these take one mode, or keep the file's.
  std::set<bool> modes;
  for (const auto& [output, mode] : inFunctions) modes.insert(mode);
  if (modes.size() == 1) {
    model = editAll(std::move(model), Kind::function, [&](Message& function) {
      return setModes(function, FunctionField::node, file.opsets(), names,
                      [&](const NodeProto&) { return std::optional(*modes.begin()); });
    });
  }
  auto result = std::make_shared<const File>(std::move(model));
  forEachNode(result->graph(), [&](const NodeProto& node) {
    if (!isBatchNorm(node) || usesBatch.at(node.outputs[0]) == usesBatchStatistics(node)) return;
    fail("{} is inside a function, and batch_norm must give all such nodes one mode",
         node.describe());
  });
  return result;
}

}  // namespace regrad::onnx
