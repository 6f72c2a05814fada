#pragma once

#include <set>
#include <string>

#include "onnx/format/compose.hpp"
#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// `graph` is, or is to be, that of `model`.
void addInitializer(Message& graph, const Message& model, const std::string& name,
                    const Tensor& value);

/// Changes the main graph of a file, and leaves the rest as it came.
class GraphEditor {
 public:
  explicit GraphEditor(const File& file);

  /// Makes each name an initializer of that value. A node that made it goes.
  void setTensors(const Tensors& values);
  /// Gives these initializers a doc_string.
  void annotate(const std::set<std::string>& names, std::string_view note);
  /// Removes an initializer, or the node that makes the tensor.
  void remove(const std::string& name);
  /// Makes `node` read `name` as input `i`. Throws for a node that came out of a function.
  void setInput(const NodeProto& node, size_t i, const std::string& name);
  struct Input {
    const NodeProto* node;
    size_t index;
    std::string name;
  };
  /// The same for many, in one pass over the nodes.
  void setInputs(const std::vector<Input>& inputs);
  void prependNode(Message node);
  /// `wanted`, or that with a number after it, so that no tensor has the name.
  std::string freshName(const std::string& wanted);

  Message& graph() { return graph_; }
  /// The whole model, with the changes.
  Message model() const;

 private:
  void removeAll(const std::set<std::string>& names);

  const File& file_;
  Message graph_;
  std::set<std::string> taken_;
};

/// GraphProto's field for the types and shapes of the tensors within it.
constexpr int kValueInfoField = 13;

/// Gives a node this attribute, in place of any of its name.
void setAttribute(Message& node, const AttributeProto& attribute);

/// Keeps the children `field` for which `keep` holds.
void filterChildren(Message& message, int field, FunctionRef<bool(const Message&)> keep);

}  // namespace regrad::onnx
