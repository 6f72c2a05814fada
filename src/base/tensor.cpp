#include "regrad/tensor.hpp"

#include <cstring>
#include <tuple>

#include "base/element.hpp"
#include "base/error.hpp"
#include "base/ints.hpp"
#include "base/memory.hpp"

namespace regrad {
namespace {

/// One block holds the views, and then their characters.
Tensor copyOfStrings(const TensorView& view) {
  size_t bytes = view.nbytes();
  for (const std::string_view text : view.values<std::string_view>()) bytes += text.size();
  const std::shared_ptr<std::byte> memory = allocate(bytes);
  auto* copy = reinterpret_cast<std::string_view*>(memory.get());
  char* next = reinterpret_cast<char*>(memory.get()) + view.nbytes();
  for (const std::string_view text : view.values<std::string_view>()) {
    *copy++ = {next, text.size()};
    next = std::ranges::copy(text, next).out;
  }
  return {TensorView(DType::string, memory.get(), view.shape()), memory};
}

}  // namespace

TensorView::TensorView(DType dtype, const void* data, Ints shape)
    : dtype_(dtype), data_(data), shape_(std::move(shape)), size_(product(shape_)) {
  std::ignore = dtype_name(dtype);  // throws on a number that is no type
  require(shape_.size() <= kMaxRank, "a tensor has {} axes; the limit is {}", shape_.size(),
          kMaxRank);
  require(data != nullptr || size_ == 0, "a tensor of {} elements has a null pointer", size_);
}

TensorView TensorView::on_gpu(int gpu, DType dtype, const void* address, Ints shape) {
  require(gpu >= 0, "GPUs are numbered from 0, so there is no GPU {}", gpu);
  require(dtype != DType::string, "a GPU cannot hold strings");
  TensorView view(dtype, address, std::move(shape));
  if (view.size() > 0) view.gpu_ = gpu;
  return view;
}

void TensorView::refuse_gpu() const {
  fail("a tensor of {}{} is on GPU {}, but the CPU must read it here; copy it to the CPU",
       dtype_name(dtype_), toString(shape_), gpu_);
}

std::span<const Tensor> TensorView::items() const {
  return items_ ? std::span(*items_) : std::span<const Tensor>();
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

Tensor::Tensor(Kind kind, std::vector<Tensor> items) {
  kind_ = kind;
  if (!items.empty()) dtype_ = items.back().dtype();
  items_ = std::make_shared<const std::vector<Tensor>>(std::move(items));
}

Tensor Tensor::sequence(std::vector<Tensor> members) {
  return {Kind::sequence, std::move(members)};
}

Tensor Tensor::map(Tensor keys, Tensor values) {
  if (keys.shape().size() != 1 || keys.shape() != values.shape()) {
    fail("a map needs a vector of keys and one of as many values, not the shapes {} and {}",
         toString(keys.shape()), toString(values.shape()));
  }
  return {Kind::map, {std::move(keys), std::move(values)}};
}

Tensor Tensor::none() { return {Kind::none, {}}; }

Tensor Tensor::strings(const std::vector<std::string>& values, Ints shape) {
  const std::vector<std::string_view> views(values.begin(), values.end());
  return copy_of({views.data(), {std::ssize(views)}}).reshaped(std::move(shape));
}

Tensor Tensor::copy_of(const TensorView& view) {
  if (view.kind() != Kind::tensor) {
    std::vector<Tensor> items(view.items().size());
    std::ranges::transform(view.items(), items.begin(), copy_of);
    return {view.kind(), std::move(items)};
  }
  if (view.dtype() == DType::string) return copyOfStrings(view);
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
  TensorView view(dtype(), address(), std::move(shape));
  view.gpu_ = gpu_;
  return {std::move(view), owner_};
}

}  // namespace regrad
