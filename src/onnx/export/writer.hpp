#pragma once

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "ir/graph.hpp"
#include "onnx/format/compose.hpp"
#include "ops/scan.hpp"

namespace regrad::onnx {

/// The oldest opset that primitives are written in.
constexpr int64_t kOldestWritten = 11;

/// A computation that standard ops cannot say, such as a call of the host.
class NotWritable : public Error {
 public:
  using Error::Error;
};

/// Writes computations as nodes of ONNX's own domain, each after those that it reads.
class Writer {
 public:
  using AttributeList = std::vector<AttributeProto>;

  /// It keeps clear of the names that are `taken`.
  Writer(Graph& graph, int64_t opset, std::set<std::string> taken)
      : graph_(graph), opset_(opset), taken_(std::move(taken)) {}

  /// Adds a node of the model as it is.
  void keep(const NodeProto& node);
  /// Records that the tensor `name` holds `value`, which is then never written.
  void adopt(const std::string& name, Value value);
  /// A tensor that holds `value`, which is written if need be.
  std::string nameOf(Value value);
  /// Writes what it takes for the tensor `name` to hold `value`.
  void define(const std::string& name, Value value);
  /// The nodes that are kept, and those that they and the definitions need.
  std::vector<NodeProto> finish();

  /// The least opset that has all that was written, and an op that needs it.
  const std::pair<int64_t, std::string>& needed() const { return needed_; }

  // For the exporters.
  int64_t opset() const { return opset_; }
  void need(int64_t opset, std::string_view what);
  /// Writes a node, whose absent inputs are left out. Its results are leaves of the graph.
  Values write(std::string op, const Values& inputs, const Types& results,
               AttributeList attributes = {});
  Value writeOne(std::string op, const Values& inputs, const Type& result,
                 AttributeList attributes = {}) {
    return write(std::move(op), inputs, {result}, std::move(attributes))[0];
  }
  /// The body of the Loop for an ops::kScan node.
  GraphProto writeBody(const Node& scan);
  /// The expression that `value` was written as, unless the model itself has it.
  Value spelling(Value value) const;

 private:
  struct Scope {
    std::vector<NodeProto> nodes;
    std::unordered_map<Value, std::string> names;
    std::unordered_map<Value, Value> spellings;
    std::unordered_map<Value, std::pair<Value, int64_t>> axes;  ///< a tensor with that size
  };

  bool isAtHand(Value value) const;
  void writeNode(const Node& node);
  std::string freshName(std::string_view op);

  Graph& graph_;
  int64_t opset_;
  std::set<std::string> taken_;
  Scope scope_;
  std::unordered_set<Value> adopted_;
  std::set<std::string> fresh_;
  std::set<std::string> roots_;
  std::map<std::string, std::string> renamed_;
  std::pair<int64_t, std::string> needed_;
};

/// The results of a node, as leaves that `writer` wrote or as simpler computations. Throws
/// NotWritable.
Values exportNode(const Node& node, Writer& writer);
Value exportElementwise(const Node& node, Writer& writer);
Values exportWindow(const Node& node, Writer& writer);

/// A type that holds the values of `dtype`, and that ONNX Runtime has kernels for in most ops.
DType commonType(DType dtype);

}  // namespace regrad::onnx
