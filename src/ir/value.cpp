#include "ir/value.hpp"

#include "base/element.hpp"
#include "ir/graph.hpp"
#include "ir/rewriter.hpp"

namespace regrad {

Graph& Value::graph() const { return node_->graph(); }
bool Value::is(const Primitive& op) const { return node_->is(op); }
Value Value::operand(size_t i) const { return node_->input(i); }
const Type& Value::type() const { return node_->types()[index_]; }
DType Value::dtype() const { return type().dtype; }
const Shape& Value::shape() const { return type().shape; }
int64_t Value::rank() const { return std::ssize(shape()); }
Ints Value::sizes() const { return sizesOf(shape()); }

Dim Value::dim(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) fail("{} has no axis {}", toString(type()), axis);
  return shape()[axis < 0 ? axis + rank() : axis];
}

const Tensor* Value::constant() const {
  return is(kConstant) ? &node_->get<Tensor>("value") : nullptr;
}

Dim::Dim(Value scalar) {
  if (scalar.type() != Type{DType::int64, {}}) {
    fail("a size must be an int64 scalar, not {}", toString(scalar.type()));
  }
  if (const Tensor* tensor = scalar.constant()) {
    constant_ = elementOf<int64_t>(*tensor, 0);
  } else {
    value_ = scalar;
  }
}

int64_t Dim::get() const { return value_ ? requireConstant(value_).item<int64_t>() : constant_; }

bool mayEqual(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](Dim x, Dim y) { return mayEqual(x, y); });
}

bool isStatic(const Shape& shape) { return std::ranges::all_of(shape, &Dim::isStatic); }

Ints sizesOf(const Shape& shape) {
  Ints sizes;
  sizes.reserve(shape.size());
  for (const Dim dim : shape) sizes.push_back(dim.get());
  return sizes;
}

std::string toString(const Shape& shape) {
  std::string text;
  for (const Dim dim : shape) {
    if (!text.empty()) text += ", ";
    if (dim.isStatic()) {
      text += std::to_string(dim.get());
    } else {
      text += dim.value().is(kSymbol) ? dim.value().node().text("name") : "?";
    }
  }
  return "[" + text + "]";
}

std::string toString(const Type& type) {
  return std::string(dtype_name(type.dtype)) + toString(type.shape);
}

}  // namespace regrad
