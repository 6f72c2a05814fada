#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/kernel.hpp"
#include "base/scalar.hpp"
#include "ir/value.hpp"

namespace regrad {

struct Batch;

/// What a node does. All the rules of an op stand together, in one constant of this type.
struct Primitive {
  std::string_view name;
  /// Checks the operands, and gives the types of the results.
  Types (*infer)(const Node&) = nullptr;
  /// Plain loops over dense tensors of static shape, for every dtype.
  Kernel (*reference)(const Node&) = nullptr;
  /// In place of `reference`, a composite has its definition in other ops.
  Values (*expand)(const Node&) = nullptr;

  struct Gradient {
    std::string_view name;  ///< in the list of patterns
    /// From the gradients of the results, those of the inputs. An absent Value stands for zero.
    Values (*rule)(const Node&, const Values& g) = nullptr;
  };
  /// A composite without one is expanded before it is differentiated.
  Gradient gradient{};

  /// The node applied to each member of a batch. A composite without one is expanded first.
  Values (*batch)(const Node&, const Batch&) = nullptr;

  /// Set for the element-wise ops.
  std::optional<Scalar> scalar{};
};

/// An attribute that only its op understands, such as a function. Two are equal if they are one.
struct Payload {
  virtual ~Payload() = default;
};

using Attribute =
    std::variant<int64_t, double, Ints, std::string, DType, Tensor, std::shared_ptr<const Payload>>;
/// The names are string literals.
using Attributes = std::vector<std::pair<std::string_view, Attribute>>;

/// Where a node came from, in the user's terms: "Conv node '/layer1/Conv'".
using Origin = std::shared_ptr<const std::string>;
inline Origin makeOrigin(std::string text) {
  return std::make_shared<const std::string>(std::move(text));
}

/// An op applied to values. A node never changes, and is younger than all that it uses.
class Node {
 public:
  Graph& graph() const { return *graph_; }
  /// Counts up from 0 in order of creation.
  int64_t id() const { return id_; }
  const Origin& origin() const { return origin_; }

  /// The least that must be known to compute it.
  enum class Source { constants, sizes, data };
  Source source() const { return source_; }

  const Primitive& op() const { return *op_; }
  bool is(const Primitive& op) const { return op_ == &op; }
  const Values& inputs() const { return inputs_; }
  Value input(size_t i) const { return inputs_[i]; }
  /// The parameters that may be dynamic, such as the shape to reshape to.
  const Shape& dims() const { return dims_; }
  /// Part `i` of `dims()`, cut in `parts` equal lists.
  Shape dims(size_t i, size_t parts) const;

  const Attributes& attributes() const { return attributes_; }
  bool has(std::string_view name) const;
  template <class T>
  const T& get(std::string_view name) const {
    return std::get<T>(attribute(name));
  }
  int64_t integer(std::string_view name) const { return get<int64_t>(name); }
  double real(std::string_view name) const { return get<double>(name); }
  const Ints& ints(std::string_view name) const { return get<Ints>(name); }
  const std::string& text(std::string_view name) const { return get<std::string>(name); }

  template <class T>
  const T& payload(std::string_view name) const {
    return static_cast<const T&>(*get<std::shared_ptr<const Payload>>(name));
  }

  const Types& types() const { return types_; }
  Value output(int i = 0) const { return {this, i}; }
  Values outputs() const;
  DType dtype() const { return types_[0].dtype; }
  const Shape& shape() const { return types_[0].shape; }

 private:
  friend class Graph;
  const Attribute& attribute(std::string_view name) const;

  Graph* graph_ = nullptr;
  int64_t id_ = 0;
  Source source_ = Source::constants;
  const Primitive* op_ = nullptr;
  Values inputs_;
  Shape dims_;
  Attributes attributes_;
  Types types_;
  Origin origin_;
};

}  // namespace regrad
