#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/format/tensor_proto.hpp"
#include "regrad/model.hpp"

// What a model means, read out of its messages. Saving never goes through these.

namespace regrad::onnx {

using Names = std::vector<std::string>;
/// The version of each operator set, by domain; "" is ONNX's own.
using Opsets = std::map<std::string, int64_t>;

constexpr std::string_view kTrainingDomain = "ai.onnx.preview.training";
/// Requests for derivatives that ONNX has no op for. They never reach a saved file.
constexpr std::string_view kDerivativeDomain = "ai.regrad.derivatives";
constexpr std::string_view kGraphcoreDomain = "ai.graphcore";

struct GraphProto;

/// Numbered as in AttributeProto. The other numbers are kinds that no op of ours takes.
enum class AttributeType {
  undefined,
  real,
  integer,
  string,
  tensor,
  graph,
  reals,
  integers,
  strings,
  type = 13,  ///< its one string is a TypeProto
};

/// A single number or string is a list of one.
struct AttributeProto {
  std::string name;
  AttributeType type{};
  std::vector<float> reals;
  Ints integers;
  Names strings;
  std::shared_ptr<const TensorProto> tensor;
  std::vector<GraphProto> graphs;
  /// In a function's body: the attribute of the call that supplies the value.
  std::string reference;
};

struct NodeProto {
  std::string name;
  std::string domain;
  std::string op;
  std::string overload;
  /// The version of `domain` that is in force; 0 where none is imported.
  int64_t opset = 0;
  /// An empty name stands for one that is left out.
  Names inputs;
  Names outputs;
  /// What it reads besides its inputs: the free names of its subgraphs, or those that a Gradient
  /// lists.
  Names captures;
  std::vector<AttributeProto> attributes;
  /// Whether `opset` is that of a called model, and not what this one imports. See parts.hpp.
  bool hasOwnOpset = false;

  /// Whether it is this op of ONNX's own domain.
  bool is(std::string_view standardOp) const { return op == standardOp && domain.empty(); }
  /// Whether it asks for a derivative. Its string attributes then name the tensors that it reads,
  /// and its first inputs are those that "xs" lists.
  bool isGradient() const {
    return (op == "Gradient" && domain == kTrainingDomain) || domain == kDerivativeDomain;
  }
  const AttributeProto* attribute(std::string_view attributeName) const;
  int64_t integer(std::string_view attributeName, int64_t otherwise) const;
  /// "Conv", or "ai.graphcore.Log1p".
  std::string qualifiedOp() const;
  /// Its name, or else that of its first output.
  std::string label() const;
  /// "Conv node '/conv1/Conv'".
  std::string describe() const;
};

/// Whether a BatchNormalization node uses the statistics of its batch.
bool usesBatchStatistics(const NodeProto& batchNorm);

struct ValueInfo : TensorInfo {
  /// False where the file leaves the element type open; `dtype` is then meaningless.
  bool hasType = false;
  /// What it is, where it is nothing that we know: "an opaque value".
  std::string otherKind;
  /// The type of the keys, for a map or a sequence of maps.
  std::optional<DType> keys{};
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  Names sparseInitializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

struct FunctionProto {
  std::string domain;
  std::string name;
  std::string overload;
  Names inputs;
  Names outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
};

Opsets readOpsets(const std::vector<Message>& imports);
GraphProto readGraph(const Message& graph, const Opsets& opsets);
NodeProto readNode(const Message& node, const Opsets& opsets);
FunctionProto readFunction(const Message& function, const Opsets& modelOpsets);

/// Adds the names that a graph, or some nodes, and their subgraphs define.
void collectNames(const GraphProto& graph, std::set<std::string>& names);
void collectNames(const std::vector<NodeProto>& nodes, std::set<std::string>& names);

/// Visits the nodes of a graph and of all its subgraphs.
void forEachNode(const GraphProto& graph, FunctionRef<void(const NodeProto&)> visit);

}  // namespace regrad::onnx
