#include "plan/views.hpp"

namespace regrad::plan {

ops::Layout denseLayout(Value value) {
  const Ints& sizes = value.sizes();
  ops::Strides strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * sizes[axis];
  return {0, std::move(strides)};
}

bool isDense(const Ints& sizes, std::span<const int64_t> strides) {
  int64_t expected = 1;
  for (size_t axis = sizes.size(); axis-- > 0; expected *= sizes[axis]) {
    if (sizes[axis] != 1 && strides[axis] != expected) return product(sizes) == 0;
  }
  return true;
}

// From the last axis on, each new axis takes its size out of a run of old axes that step evenly.
std::optional<Ints> reshapedStrides(const Ints& sizes, std::span<const int64_t> strides,
                                    const Ints& to) {
  if (isDense(sizes, strides)) return denseStrides(to);
  Ints result(to.size(), 1);
  size_t next = sizes.size();
  int64_t left = 1;    // elements of the run that no new axis has taken
  int64_t stride = 1;  // between those elements
  for (size_t axis = to.size(); axis-- > 0;) {
    while (left % to[axis] != 0) {
      --next;
      if (sizes[next] == 1) continue;
      if (left == 1) stride = strides[next];
      if (strides[next] != stride * left) return std::nullopt;
      left *= sizes[next];
    }
    result[axis] = stride;
    stride *= to[axis];
    left /= to[axis];
  }
  return result;
}

}  // namespace regrad::plan
