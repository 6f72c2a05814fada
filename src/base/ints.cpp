#include "base/ints.hpp"

#include <fmt/format.h>

#include <numeric>

#include "base/error.hpp"
#include "regrad/model.hpp"

namespace regrad {

int64_t product(std::span<const int64_t> sizes) {
  constexpr int64_t kMostElements = int64_t{1} << 48;
  // Empty axes are left out of the bound, so that the strides of an empty tensor are in range too.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    empty |= size == 0;
    if (size < 0 || __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) ||
        count > kMostElements) {
      fail("the shape {} {}", toString({sizes.begin(), sizes.end()}),
           size < 0 ? "has a negative size" : "has more than 2^48 elements");
    }
  }
  return empty ? 0 : count;
}

Ints denseStrides(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Ints broadcastStrides(const Ints& shape) {
  Ints strides = denseStrides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] *= shape[axis] == 1 ? 0 : 1;
  return strides;
}

Ints sequence(int64_t begin, int64_t end) {
  Ints list(std::max<int64_t>(end - begin, 0));
  std::iota(list.begin(), list.end(), begin);
  return list;
}

Ints inverse(const Ints& permutation) {
  Ints result(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) result[permutation[i]] = static_cast<int64_t>(i);
  return result;
}

std::string toString(const Ints& list) {
  std::string text = "[";
  for (const int64_t value : list) text += (text.size() > 1 ? ", " : "") + std::to_string(value);
  return text + "]";
}

std::string detail::shape_text(const TensorInfo& info) {
  if (!info.has_rank) return "[...]";
  std::vector<std::string> axes;
  for (const Axis& axis : info.shape) {
    const auto* size = std::get_if<int64_t>(&axis);
    const auto* name = std::get_if<std::string>(&axis);
    axes.push_back(size != nullptr ? std::to_string(*size) : name != nullptr ? *name : "?");
  }
  return fmt::format("[{}]", fmt::join(axes, ", "));
}

}  // namespace regrad
