#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

struct Use {
  const NodeProto* node = nullptr;
  size_t input = 0;
};

/// The nodes of the main graph that take each tensor as an input, in order.
class Uses {
 public:
  explicit Uses(const File& file);

  const std::vector<Use>& of(std::string_view tensor) const;
  /// The same, and once more if it is an output, and for each subgraph that reads it.
  size_t count(std::string_view tensor) const;

 private:
  std::unordered_map<std::string_view, std::vector<Use>> uses_;
  std::unordered_map<std::string_view, size_t> otherUses_;
};

bool isOneOf(const NodeProto& node, std::initializer_list<std::string_view> ops);
/// Whether the node's result is its first input in another shape, order or type.
bool onlyRearranges(const NodeProto& node);
/// The node's name up to its last slash, which in a TorchScript export is the path of its module.
std::string scopeOf(const NodeProto& node);
/// The node of the main graph that a message stands for; null if it calls a function.
const NodeProto* nodeStoredAs(const File& file, const Message& message);
/// The value of an initializer or a Constant; null for any other tensor.
const TensorProto* storedValue(const File& file, std::string_view tensor);
/// The shape that a Reshape by stored sizes, or a Flatten, makes of `shape`.
std::optional<Ints> reshapedBy(const File& file, const NodeProto& node, const Ints& shape);

}  // namespace regrad::onnx
