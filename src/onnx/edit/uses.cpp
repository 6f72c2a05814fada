#include "onnx/edit/uses.hpp"

#include <algorithm>
#include <utility>

#include "onnx/format/fields.hpp"

namespace regrad::onnx {

Uses::Uses(const File& file) {
  for (const NodeProto& node : file.graph().nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) uses_[node.inputs[i]].push_back({&node, i});
    for (const std::string& name : node.captures) ++otherUses_[name];
  }
  for (const ValueInfo& output : file.graph().outputs) ++otherUses_[output.name];
}

const std::vector<Use>& Uses::of(std::string_view tensor) const {
  static const std::vector<Use> kNone;
  const auto found = uses_.find(tensor);
  return found == uses_.end() ? kNone : found->second;
}

size_t Uses::count(std::string_view tensor) const {
  const auto found = otherUses_.find(tensor);
  return of(tensor).size() + (found == otherUses_.end() ? 0 : found->second);
}

bool isOneOf(const NodeProto& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op) != ops.end();
}

bool onlyRearranges(const NodeProto& node) {
  return isOneOf(node, {"Identity", "Transpose", "Cast", "CastLike", "Reshape", "Flatten",
                        "Squeeze", "Unsqueeze"});
}

std::string scopeOf(const NodeProto& node) { return node.name.substr(0, node.name.rfind('/')); }

const NodeProto* nodeStoredAs(const File& file, const Message& message) {
  for (const std::string& output : message.texts(NodeField::output)) {
    const NodeProto* node = file.producer(output);
    if (node != nullptr && node->op == message.text(NodeField::op) &&
        node->domain == readNode(message, file.opsets()).domain) {
      return node;
    }
  }
  return nullptr;
}

const TensorProto* storedValue(const File& file, std::string_view tensor) {
  const NodeProto* maker = file.producer(tensor);
  const AttributeProto* value =
      maker && maker->is("Constant") ? maker->attribute("value") : nullptr;
  return value != nullptr ? value->tensor.get() : file.findInitializer(tensor);
}

std::optional<Ints> reshapedBy(const File& file, const NodeProto& node, const Ints& shape) {
  const int64_t size = product(shape), rank = std::ssize(shape);
  if (size == 0) return {};
  if (node.is("Flatten")) {
    const int64_t given = node.integer("axis", 1), axis = given < 0 ? given + rank : given;
    if (axis < 0 || axis > rank) return {};
    const int64_t rows = product(std::span(shape).first(axis));
    return Ints{rows, size / rows};
  }
  const bool hasSizes = node.is("Reshape") && node.inputs.size() == 2;
  const TensorProto* stored = hasSizes ? storedValue(file, node.inputs[1]) : nullptr;
  if (stored == nullptr || stored->dtype() != DType::int64) return {};
  const Tensor values = stored->decode();
  Ints sizes(values.values<int64_t>().begin(), values.values<int64_t>().end());
  int64_t rest = size;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] == 0 && i < rank) sizes[i] = shape[i];
    if (sizes[i] == -1) continue;
    if (sizes[i] <= 0 || rest % sizes[i] != 0) return {};
    rest /= sizes[i];
  }
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end())
    *open = std::exchange(rest, 1);
  if (rest != 1 || std::ranges::count(sizes, -1) > 0) return {};
  return sizes;
}

}  // namespace regrad::onnx
