#include "ir/value.hpp"

#include "base/element.hpp"
#include "ir/graph.hpp"
#include "ir/rewriter.hpp"

namespace regrad {

void Value::failAxis(int64_t axis) const { fail("{} has no axis {}", toString(type()), axis); }

const Ints& Value::observedSizes() const {
  Ints& last = node_->results().extents[index_].sizes;
  if (const Ints now = sizesOf(shape()); now != last) last = now;
  return last;
}

Dim::Dim(Value scalar) {
  if (scalar.dtype() != DType::int64 || scalar.rank() != 0) {
    fail("a size must be an int64 scalar, not {}", toString(scalar.type()));
  }
  if (const Tensor* tensor = scalar.constant()) {
    number_ = elementOf<int64_t>(*tensor, 0);
  } else {
    node_ = &scalar.node();
    number_ = scalar.index();
  }
}

int64_t Dim::observed() const { return requireConstant(value()).item<int64_t>(); }

bool mayEqual(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](Dim x, Dim y) { return mayEqual(x, y); });
}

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
