#include "onnx/lower/requests.hpp"

#include "onnx/format/compose.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/lower/fragment.hpp"

namespace regrad::onnx {

NodeProto requestNode(std::string op, const Names& wrt, const Names& of, const Names& vectors,
                      Names results) {
  NodeProto node{.domain = std::string(kDerivativeDomain),
                 .op = std::move(op),
                 .opset = 1,
                 .inputs = wrt,
                 .outputs = std::move(results),
                 .attributes = {attributeOf("xs", wrt)}};
  node.inputs.insert(node.inputs.end(), of.begin(), of.end());
  node.inputs.insert(node.inputs.end(), vectors.begin(), vectors.end());
  return node;
}

std::shared_ptr<const File> withRequest(const File& file, const NodeProto& request,
                                        const std::vector<TensorInfo>& inputs,
                                        const std::vector<TensorInfo>& outputs) {
  Message graph = file.message().child(ModelField::graph);
  graph.add(GraphField::node, nodeMessage(request));
  for (const TensorInfo& info : inputs) graph.add(GraphField::input, infoMessage(info));
  for (const TensorInfo& info : outputs) graph.add(GraphField::output, infoMessage(info));
  Opsets opsets = file.opsets();
  opsets.emplace(kDerivativeDomain, 1);
  return std::make_shared<const File>(withGraph(file.message(), std::move(graph), opsets));
}

bool hasRequests(const File& file) {
  bool found = false;
  forEachNode(file.graph(), [&](const NodeProto& node) { found |= node.isGradient(); });
  return found;
}

std::map<std::string, std::string> vectorsOf(const File& file) {
  std::map<std::string, std::string> vectors;
  std::set<std::string> others;
  for (const NodeProto& node : file.graph().nodes) {
    Names read = namesRead(node);
    const AttributeProto* xs = node.domain == kDerivativeDomain ? node.attribute("xs") : nullptr;
    const size_t wrt = xs != nullptr ? xs->strings.size() : 0;
    const bool isLikeOf = node.op == "Vjp", isLikeWrt = node.op == "Jvp" || node.op == "Hvp";
    if (wrt > 0 && (isLikeOf || isLikeWrt) && read.size() > wrt) {
      const size_t count = isLikeOf ? (read.size() - wrt) / 2 : wrt;
      for (size_t i = count; i-- > 0; read.pop_back()) {
        vectors.emplace(read.back(), read[isLikeOf ? wrt + i : i]);
      }
    }
    others.insert(read.begin(), read.end());
  }
  std::erase_if(vectors, [&](const auto& entry) { return others.contains(entry.first); });
  return vectors;
}

std::set<std::string> ancestors(const File& file, Names names) {
  std::set<std::string> seen;
  while (!names.empty()) {
    const NodeProto* node = file.producer(names.back());
    const bool isNew = seen.insert(std::move(names.back())).second;
    names.pop_back();
    if (!isNew || node == nullptr) continue;
    names.insert(names.end(), node->inputs.begin(), node->inputs.end());
    names.insert(names.end(), node->captures.begin(), node->captures.end());
  }
  return seen;
}

}  // namespace regrad::onnx
