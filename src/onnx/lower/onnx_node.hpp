#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "ir/graph.hpp"
#include "onnx/format/proto.hpp"
#include "onnx/lower/lower.hpp"

namespace regrad::onnx {

class Signature;

/// What a few lowerings need beyond their own node.
class Context {
 public:
  virtual Graph& graph() = 0;
  virtual Mode mode() const = 0;
  /// See LowerOptions::samples.
  virtual Dim samples() const = 0;
  /// Uniform float32 numbers in [0, 1). `draw` tells apart the calls of one node.
  virtual Value random(const NodeProto& node, const Shape& shape, int draw) = 0;
  /// The outputs of a subgraph, which sees the tensors around it. Each call draws anew.
  virtual Values lowerBody(const GraphProto& body, const Values& arguments) = 0;
  /// The same for a body that is lowered once and then run any number of times. Its draws differ by
  /// `trip`, unless that is absent.
  virtual Values lowerOnce(const GraphProto& body, const Values& arguments, Value trip) = 0;
  /// What the subgraphs of `node` read of the tensors around them.
  virtual Values captured(const NodeProto& node) = 0;
  /// The tensor `name`, as `caller` would see it if the tensors `arguments` had these values.
  virtual Value evaluateAt(const NodeProto& caller, const std::string& name, const Names& arguments,
                           const Values& values) = 0;
  /// Records that training moves the running statistic `name` by `step`, from its latest value.
  virtual void updateStatistic(const std::string& name, FunctionRef<Value(Value)> step) = 0;

 protected:
  ~Context() = default;
};

/// A node as its lowering sees it: with values for inputs, and already true to its Signature.
class OnnxNode {
 public:
  OnnxNode(const NodeProto& proto, const Signature& signature, Values inputs, Context& context);

  const NodeProto& proto() const { return proto_; }
  Context& context() const { return context_; }
  Graph& graph() const { return context_.graph(); }
  int64_t opset() const { return proto_.opset; }

  /// Absent where the node leaves it out.
  Value input(size_t i) const { return i < inputs_.size() ? inputs_[i] : Value(); }
  const Values& inputs() const { return inputs_; }
  /// An input that must have one element, as a scalar.
  Value scalarInput(size_t i) const;
  int64_t outputCount() const { return std::ssize(proto_.outputs); }
  bool wants(int64_t output) const {
    return output < outputCount() && !proto_.outputs[output].empty();
  }

  // Attributes. Without a default, an absent one is zero or empty.
  bool has(std::string_view name) const { return proto_.attribute(name) != nullptr; }
  bool flag(std::string_view name, bool otherwise = false) const;
  int64_t integer(std::string_view name, int64_t otherwise = 0) const;
  double real(std::string_view name, float otherwise = 0) const;
  std::string_view text(std::string_view name) const;
  Ints ints(std::string_view name, const Ints& otherwise = {}) const;
  std::vector<float> reals(std::string_view name) const;
  Names texts(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  const GraphProto& subgraph(std::string_view name) const;
  /// The position of a string attribute among `options`, the first of which is its default.
  int choice(std::string_view name, std::initializer_list<std::string_view> options) const;
  /// An element type, which must be among those of the Signature's variable of the same name.
  DType dtype(std::string_view name, DType otherwise) const;
  DType allowedType(std::string_view name, DType dtype) const;

  /// The attribute "axis", in [0, rank) of input 0.
  int64_t axis(int64_t otherwise) const;
  /// A list that early opsets give as an attribute, and later ones as an input.
  std::optional<Shape> list(std::string_view name, size_t input) const;
  /// The same for a list of axes, which come out distinct and in [0, rank).
  std::optional<Ints> axes(size_t input, int64_t rank) const;

 private:
  const NodeProto& proto_;
  const Signature& signature_;
  Values inputs_;
  Context& context_;
};

/// `text` with all but printable ASCII replaced, since string attributes hold any bytes.
std::string printable(std::string_view text);

}  // namespace regrad::onnx
