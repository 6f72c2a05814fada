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
  /// Checks the operands, and gives the types of the results. It is asked once for each Form.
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

  /// Whether `infer` looks at more of the inputs than their types.
  bool infersFromValues = false;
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
extern const Origin kNoOrigin;
inline Origin makeOrigin(std::string text) {
  return std::make_shared<const std::string>(std::move(text));
}

/// The types of a node's results. A graph holds each such list once.
struct Results {
  struct Extent {
    Ints sizes;          ///< of a dynamic shape, those last observed
    int64_t count = -1;  ///< of a static one
  };
  Types types;
  mutable std::vector<Extent> extents{};
};

/// All of a node but which values it reads. A graph holds each form once, so the nodes of repeated
/// layers share theirs, and what follows from a form need be worked out only once.
struct Form {
  const Primitive* op;
  const Attributes* attributes;  ///< shared with the form that it was rebuilt from
  uint32_t attributesHash;
  bool foldsAtOnce = false;  ///< if its inputs are constants
  const Results* results = nullptr;
  const Tensor* constant = nullptr;  ///< the attribute of a constant
  /// What `infer` may know of each input: the address of its type, or else the value's number.
  SmallVector<uintptr_t, 3> operands{};
  Shape dims{};
};

/// An op applied to values. A node never changes, and is younger than all that it uses.
class Node {
 public:
  Graph& graph() const { return *graph_; }
  /// Counts up from 0 in order of creation.
  int64_t id() const { return id_; }
  const Origin& origin() const { return *origin_; }

  /// The least that must be known to compute it.
  enum class Source { constants, sizes, data };
  Source source() const { return source_; }

  const Form& form() const { return *form_; }
  const Primitive& op() const { return *op_; }
  bool is(const Primitive& op) const { return op_ == &op; }
  const Values& inputs() const { return inputs_; }
  Value input(size_t i) const { return inputs_[i]; }
  /// The parameters that may be dynamic, such as the shape to reshape to.
  const Shape& dims() const { return form_->dims; }
  /// Part `i` of `dims()`, cut in `parts` equal lists.
  Shape dims(size_t i, size_t parts) const;

  const Attributes& attributes() const { return *form_->attributes; }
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

  const Results& results() const { return *results_; }
  const Types& types() const { return results_->types; }
  Value output(int i = 0) const { return {this, i}; }
  Values outputs() const {
    Values values;
    for (int i = 0; i < std::ssize(types()); ++i) values.push_back(output(i));
    return values;
  }
  DType dtype() const { return types()[0].dtype; }
  const Shape& shape() const { return types()[0].shape; }

 private:
  friend class Graph;
  friend class Value;
  const Attribute& attribute(std::string_view name) const;

  const Primitive* op_ = nullptr;
  const Results* results_ = nullptr;
  const Form* form_ = nullptr;
  Graph* graph_ = nullptr;
  uint32_t id_ = 0;
  uint32_t number_ = 0;  ///< of its first result
  Source source_ = Source::constants;
  const Origin* origin_ = &kNoOrigin;
  Values inputs_;
};

extern const Primitive kInput;     ///< a tensor that each run supplies
extern const Primitive kSymbol;    ///< the size of a dynamic axis of an input
extern const Primitive kConstant;  ///< a tensor that is known

/// Which tensor a kInput stands for. Inputs of two kinds are never one, whatever their names.
struct InputKey {
  enum class Kind {
    fed,        ///< an entry of the user's feed; `index` leads to an item of a container
    state,      ///< a tensor that outlives the run, such as a weight
    handed,     ///< a result of an earlier segment, or of the plan around this one
    observed,   ///< a tensor that was computed while the graph was traced
    parameter,  ///< of the body of a loop
    standIn,    ///< any other that is replaced before the graph runs
  };
  Kind kind = Kind::fed;
  std::string name{};
  Ints index{};

  static InputKey of(const Node& input);
  /// "fed 'x'", or "handed [2]".
  std::string describe() const;
};

size_t Value::number() const { return node_->number_ + index_; }
Graph& Value::graph() const { return node_->graph(); }
bool Value::is(const Primitive& op) const { return node_->is(op); }
Value Value::operand(size_t i) const { return node_->input(i); }
const Type& Value::type() const { return node_->types()[index_]; }
DType Value::dtype() const { return type().dtype; }
const Shape& Value::shape() const { return type().shape; }
int64_t Value::rank() const { return std::ssize(shape()); }

Dim Value::dim(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) failAxis(axis);
  return shape()[axis < 0 ? axis + rank() : axis];
}

const Ints& Value::sizes() const {
  const Results::Extent& extent = node_->results().extents[index_];
  return extent.count >= 0 ? extent.sizes : observedSizes();
}

int64_t Value::count() const {
  const int64_t count = node_->results().extents[index_].count;
  return count >= 0 ? count : product(observedSizes());
}

const Tensor* Value::constant() const { return is(kConstant) ? node_->form().constant : nullptr; }

}  // namespace regrad
