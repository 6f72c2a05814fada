#include "regrad/tensor.hpp"

#include <cstring>

#include "base/element.hpp"
#include "base/error.hpp"
#include "base/ints.hpp"
#include "base/memory.hpp"

namespace regrad {

TensorView::TensorView(DType dtype, const void* data, Ints shape)
    : dtype_(dtype), data_(data), shape_(std::move(shape)), size_(product(shape_)) {
  require(bitsOf(dtype) > 0, "{} tensors are not supported", dtype_name(dtype));
  require(shape_.size() <= kMaxRank, "a tensor has {} axes; the limit is {}", shape_.size(),
          kMaxRank);
  require(data != nullptr || size_ == 0, "a tensor of {} elements has a null pointer", size_);
}

size_t TensorView::nbytes() const { return bytesOf(dtype_, size_); }

void TensorView::expect(DType dtype) const {
  require(dtype == dtype_, "the tensor holds {}, not {}", dtype_name(dtype_), dtype_name(dtype));
}

double TensorView::real_item() const {
  require(size_ == 1, "item() needs a tensor of one element, not {}", size_);
  return elementOf<double>(*this, 0);
}

int64_t TensorView::integer_item() const {
  require(size_ == 1, "item() needs a tensor of one element, not {}", size_);
  return elementOf<int64_t>(*this, 0);
}

Tensor::Tensor(DType dtype, const Ints& shape) {
  const std::shared_ptr<std::byte> memory = allocate(bytesOf(dtype, product(shape)));
  *this = Tensor(TensorView(dtype, memory.get(), shape), memory);
}

Tensor Tensor::copy_of(const TensorView& view) {
  Tensor copy(view.dtype(), view.shape());
  if (view.size() > 0) std::memcpy(copy.mutable_data(), view.data(), view.nbytes());
  return copy;
}

Tensor Tensor::zeros(DType dtype, const Ints& shape) {
  Tensor tensor(dtype, shape);
  std::memset(tensor.mutable_data(), 0, tensor.nbytes());
  return tensor;
}

Tensor Tensor::reshaped(Ints shape) const {
  if (product(shape) != size()) {
    fail("cannot reshape {} to {}", toString(this->shape()), toString(shape));
  }
  return {TensorView(dtype(), data(), std::move(shape)), owner_};
}

}  // namespace regrad
