#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

// Lists of sizes, strides and axes.

namespace regrad {

using Ints = std::vector<int64_t>;

constexpr int kMaxRank = 16;

constexpr int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t roundUp(int64_t a, int64_t multiple) { return ceilDiv(a, multiple) * multiple; }

inline bool contains(const Ints& list, int64_t value) {
  return std::find(list.begin(), list.end(), value) != list.end();
}

/// The number of elements. Throws on a negative size, and on a count that no memory could hold.
int64_t product(std::span<const int64_t> sizes);
/// Row-major strides, in elements.
Ints denseStrides(const Ints& shape);
/// The same, but 0 for each axis of size 1, which then stretches to any size.
Ints broadcastStrides(const Ints& shape);
/// begin, ..., end - 1.
Ints sequence(int64_t begin, int64_t end);
Ints inverse(const Ints& permutation);
/// "[2, 3]".
std::string toString(const Ints& list);

/// result[i] = list[order[i]].
template <class T>
std::vector<T> permuted(const std::vector<T>& list, const Ints& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int64_t from : order) result.push_back(list[from]);
  return result;
}

using Index = std::array<int64_t, kMaxRank>;

inline int64_t offsetOf(const Index& index, const Ints& strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

/// Calls visit(index, position) for each element of `shape`, in row-major order.
template <class Visit>
void forEachIndex(const Ints& shape, Visit visit) {
  Index index{};
  for (int64_t position = 0, count = product(shape); position < count; ++position) {
    visit(index, position);
    for (size_t axis = shape.size(); axis-- > 0; index[axis] = 0) {
      if (++index[axis] < shape[axis]) break;
    }
  }
}

}  // namespace regrad
