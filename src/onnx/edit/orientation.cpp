#include "onnx/edit/orientation.hpp"

#include <unordered_map>

#include "onnx/edit/uses.hpp"

namespace regrad::onnx {
namespace {

/// Whether `node` sums over the first axis of the matrix that is its input `i`; absent unless it
/// is a product by that.
std::optional<bool> sumsOverRows(const NodeProto& node, size_t i) {
  const bool multiplies = node.op.ends_with("MatMul") || node.op.ends_with("Gemm");
  if (multiplies && i < 2) return (i == 1) != (node.integer(i == 0 ? "transA" : "transB", 0) != 0);
  if (node.qualifiedOp() == "com.microsoft.Attention" && i == 1) return true;
  return std::nullopt;
}

}  // namespace

std::set<std::string> turnedMatrices(const File& file) {
  struct View {
    std::string weight;
    bool isTransposed;
  };
  std::unordered_map<std::string, View> views;
  for (const TensorInfo& info : file.initializerInfo()) {
    if (info.shape.size() == 2) views[info.name] = {info.name, false};
  }
  std::set<std::string> turned, upright;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto found = views.find(node.inputs[i]);
      if (found == views.end()) continue;
      View view = found->second;
      if (const std::optional<bool> overRows = sumsOverRows(node, i)) {
        (*overRows != view.isTransposed ? turned : upright).insert(view.weight);
      } else if (node.is("Gather") && i == 0) {
        upright.insert(view.weight);
      } else if (!node.outputs.empty() && isOneOf(node, {"Identity", "Cast", "Transpose"})) {
        const AttributeProto* perm = node.attribute("perm");
        view.isTransposed ^= node.is("Transpose") && (!perm || perm->integers == Ints{1, 0});
        views.try_emplace(node.outputs[0], view);
      }
    }
  });
  std::erase_if(turned, [&](const std::string& name) { return upright.contains(name); });
  return turned;
}

}  // namespace regrad::onnx
