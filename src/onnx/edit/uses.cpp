#include "onnx/edit/uses.hpp"

#include <algorithm>

namespace regrad::onnx {

Uses::Uses(const File& file) {
  for (const NodeProto& node : file.graph().nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) uses_[node.inputs[i]].push_back({&node, i});
    for (const std::string& name : node.captures) ++other_uses_[name];
  }
  for (const ValueInfo& output : file.graph().outputs) ++other_uses_[output.name];
}

const std::vector<Use>& Uses::of(std::string_view tensor) const {
  static const std::vector<Use> kNone;
  const auto found = uses_.find(tensor);
  return found == uses_.end() ? kNone : found->second;
}

size_t Uses::count(std::string_view tensor) const {
  const auto found = other_uses_.find(tensor);
  return of(tensor).size() + (found == other_uses_.end() ? 0 : found->second);
}

bool isOneOf(const NodeProto& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op) != ops.end();
}

bool onlyRearranges(const NodeProto& node) {
  return isOneOf(node, {"Identity", "Transpose", "Cast", "CastLike", "Reshape", "Flatten",
                        "Squeeze", "Unsqueeze"});
}

}  // namespace regrad::onnx
