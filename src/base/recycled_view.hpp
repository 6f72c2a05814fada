#pragma once

#include "base/ints.hpp"
#include "regrad/tensor.hpp"

namespace regrad {

/// A view that takes over the memory of the shape of `old`, so that nothing is allocated. `old` is
/// then good only to be assigned to.
inline TensorView recycledView(TensorView& old, DType dtype, const void* data,
                               std::span<const int64_t> shape) {
  Ints sizes = std::move(const_cast<Ints&>(old.shape()));
  sizes.assign(shape.begin(), shape.end());
  return {dtype, data, std::move(sizes)};
}

}  // namespace regrad
