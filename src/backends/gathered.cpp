#include "backends/gathered.hpp"

#include "kernels/movement.hpp"

namespace regrad::backends {

Tensor gathered(DType dtype, const Ints& shape, const void* source, const Ints& strides,
                ThreadPool* pool) {
  Tensor result(dtype, shape);
  if (result.size() == 0) return result;
  void* const target = result.mutable_data();
  ThreadPool alone(1);
  kernels::copy({{shape, strides, denseStrides(shape)}}, bytesOf(dtype))
      .run({&source, &target, nullptr, pool != nullptr ? *pool : alone});
  return result;
}

}  // namespace regrad::backends
