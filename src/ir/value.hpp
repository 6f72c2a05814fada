#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.hpp"
#include "base/ints.hpp"
#include "base/small_vector.hpp"

namespace regrad {

class Dim;
class Graph;
class Node;
struct Primitive;
struct Type;
using Shape = SmallVector<Dim, 6>;

/// One result of a node, or nothing. It is valid for as long as its graph lives. What looks
/// into the node is defined with that, in node.hpp.
class Value {
 public:
  Value() = default;
  Value(const Node* node, int index) : node_(node), index_(index) {}

  explicit operator bool() const { return node_ != nullptr; }
  /// Graphs never hold two equal nodes, so this compares whole expressions.
  bool operator==(const Value&) const = default;

  const Node& node() const { return *node_; }
  int index() const { return index_; }
  /// Counts up from 0 through the results of its graph's nodes.
  inline size_t number() const;
  inline Graph& graph() const;
  inline bool is(const Primitive& op) const;
  /// An input of the node that makes this value.
  inline Value operand(size_t i) const;

  inline const Type& type() const;
  inline DType dtype() const;
  inline const Shape& shape() const;
  inline int64_t rank() const;
  /// A negative axis counts from the end.
  inline Dim dim(int64_t axis) const;
  /// Each Dim's `get`.
  inline const Ints& sizes() const;
  /// Their product.
  inline int64_t count() const;
  /// The contents of a constant, or else null.
  inline const Tensor* constant() const;

 private:
  [[noreturn]] void failAxis(int64_t axis) const;
  const Ints& observedSizes() const;

  const Node* node_ = nullptr;
  int index_ = 0;
};

using Values = SmallVector<Value, 3>;

/// A size or a position: a constant, or an int64 scalar of the graph.
class Dim {
 public:
  Dim(int64_t constant = 0) : number_(constant) {}
  explicit Dim(Value scalar);

  /// Whether the two are surely equal. Dynamic ones that differ may yet be equal: see `mayEqual`.
  bool operator==(const Dim&) const = default;

  bool isStatic() const { return node_ == nullptr; }
  /// A dynamic one is asked for as in `requireConstant`, which ties the graph to the answer.
  int64_t get() const { return isStatic() ? number_ : observed(); }
  /// The scalar behind a dynamic Dim.
  Value value() const { return isStatic() ? Value() : Value(node_, static_cast<int>(number_)); }

 private:
  int64_t observed() const;

  const Node* node_ = nullptr;
  int64_t number_ = 0;  ///< the constant, or else which result of the node it is
};

inline bool mayEqual(Dim a, Dim b) { return a == b || !a.isStatic() || !b.isStatic(); }
bool mayEqual(const Shape& a, const Shape& b);
inline bool isStatic(const Shape& shape) {
  return std::ranges::all_of(shape, [](Dim dim) { return dim.isStatic(); });
}
/// Each Dim's `get`.
Ints sizesOf(const Shape& shape);
inline Shape shapeOf(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }

struct Type {
  DType dtype;
  Shape shape;
  bool operator==(const Type&) const = default;
};

using Types = std::vector<Type>;

/// "[N, 3]", with "?" for a size that is computed.
std::string toString(const Shape& shape);
/// "float32[N, 3]"
std::string toString(const Type& type);

/// Thrown where a graph without an observer cannot be built for lack of a feed.
struct NeedsFeed : std::exception {};

}  // namespace regrad

template <>
struct std::hash<regrad::Value> {
  size_t operator()(regrad::Value value) const {
    return value ? std::hash<const void*>()(&value.node()) + value.index() : 0;
  }
};
