#include "kernels/strided.hpp"

namespace regrad::kernels {

Strided mergeAxes(const Strided& arrays) {
  const size_t count = arrays.strides.size();
  Strided merged{{1}, std::vector<Ints>(count, Ints{0})};
  for (size_t axis = 0; axis < arrays.shape.size(); ++axis) {
    const int64_t size = arrays.shape[axis];
    if (size == 1) continue;
    bool continues = true;
    for (size_t i = 0; i < count; ++i) {
      continues &= merged.strides[i].back() == arrays.strides[i][axis] * size;
    }
    if (!continues && merged.shape.back() != 1) {
      merged.shape.push_back(1);
      for (Ints& strides : merged.strides) strides.push_back(0);
    }
    merged.shape.back() *= size;
    for (size_t i = 0; i < count; ++i) merged.strides[i].back() = arrays.strides[i][axis];
  }
  return merged;
}

}  // namespace regrad::kernels
